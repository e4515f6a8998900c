from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("header", "output", "input")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    header: Header
    output: Output
    input: Input
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., output: _Optional[_Union[Output, _Mapping]] = ..., input: _Optional[_Union[Input, _Mapping]] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: int
    def __init__(self, status: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("report", "hello")
    REPORT_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    report: Report
    hello: PlayerHello
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ..., hello: _Optional[_Union[PlayerHello, _Mapping]] = ...) -> None: ...

class PlayerHello(_message.Message):
    __slots__ = ("name", "communication_version", "brains", "package_version", "capabilities")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATION_VERSION_FIELD_NUMBER: _ClassVar[int]
    BRAINS_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    communication_version: str
    brains: _containers.RepeatedCompositeFieldContainer[Brain]
    package_version: str
    capabilities: Capabilities
    def __init__(self, name: _Optional[str] = ..., communication_version: _Optional[str] = ..., brains: _Optional[_Iterable[_Union[Brain, _Mapping]]] = ..., package_version: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ("base", "concatenated_png", "channel_mapping", "hybrid_actions", "training_analytics", "variable_length", "groups")
    BASE_FIELD_NUMBER: _ClassVar[int]
    CONCATENATED_PNG_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    HYBRID_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    TRAINING_ANALYTICS_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    base: bool
    concatenated_png: bool
    channel_mapping: bool
    hybrid_actions: bool
    training_analytics: bool
    variable_length: bool
    groups: bool
    def __init__(self, base: bool = ..., concatenated_png: bool = ..., channel_mapping: bool = ..., hybrid_actions: bool = ..., training_analytics: bool = ..., variable_length: bool = ..., groups: bool = ...) -> None: ...

class Brain(_message.Message):
    __slots__ = ("legacy_vector_size", "legacy_stacks", "legacy_action_sizes", "legacy_cameras", "legacy_action_descriptions", "legacy_action_type", "name", "is_training", "action_spec", "mla_gym_format")
    LEGACY_VECTOR_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEGACY_STACKS_FIELD_NUMBER: _ClassVar[int]
    LEGACY_ACTION_SIZES_FIELD_NUMBER: _ClassVar[int]
    LEGACY_CAMERAS_FIELD_NUMBER: _ClassVar[int]
    LEGACY_ACTION_DESCRIPTIONS_FIELD_NUMBER: _ClassVar[int]
    LEGACY_ACTION_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_TRAINING_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPEC_FIELD_NUMBER: _ClassVar[int]
    MLA_GYM_FORMAT_FIELD_NUMBER: _ClassVar[int]
    legacy_vector_size: int
    legacy_stacks: int
    legacy_action_sizes: _containers.RepeatedScalarFieldContainer[int]
    legacy_cameras: _containers.RepeatedCompositeFieldContainer[Resolution]
    legacy_action_descriptions: _containers.RepeatedScalarFieldContainer[str]
    legacy_action_type: int
    name: str
    is_training: bool
    action_spec: ActionSpec
    mla_gym_format: int
    def __init__(self, legacy_vector_size: _Optional[int] = ..., legacy_stacks: _Optional[int] = ..., legacy_action_sizes: _Optional[_Iterable[int]] = ..., legacy_cameras: _Optional[_Iterable[_Union[Resolution, _Mapping]]] = ..., legacy_action_descriptions: _Optional[_Iterable[str]] = ..., legacy_action_type: _Optional[int] = ..., name: _Optional[str] = ..., is_training: bool = ..., action_spec: _Optional[_Union[ActionSpec, _Mapping]] = ..., mla_gym_format: _Optional[int] = ...) -> None: ...

class Resolution(_message.Message):
    __slots__ = ("width", "height", "gray")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    GRAY_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    gray: bool
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., gray: bool = ...) -> None: ...

class ActionSpec(_message.Message):
    __slots__ = ("continuous_size", "discrete_size", "discrete_branches")
    CONTINUOUS_SIZE_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_SIZE_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_BRANCHES_FIELD_NUMBER: _ClassVar[int]
    continuous_size: int
    discrete_size: int
    discrete_branches: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, continuous_size: _Optional[int] = ..., discrete_size: _Optional[int] = ..., discrete_branches: _Optional[_Iterable[int]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("behaviors", "side_channel")
    BEHAVIORS_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    behaviors: _containers.RepeatedCompositeFieldContainer[BehaviorRecords]
    side_channel: bytes
    def __init__(self, behaviors: _Optional[_Iterable[_Union[BehaviorRecords, _Mapping]]] = ..., side_channel: _Optional[bytes] = ...) -> None: ...

class BehaviorRecords(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: RecordList
    def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[RecordList, _Mapping]] = ...) -> None: ...

class RecordList(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("legacy_vector", "legacy_images", "legacy_action", "reward", "done", "max_step_reached", "id", "forbidden", "observations", "group_id", "group_reward")
    LEGACY_VECTOR_FIELD_NUMBER: _ClassVar[int]
    LEGACY_IMAGES_FIELD_NUMBER: _ClassVar[int]
    LEGACY_ACTION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FORBIDDEN_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    legacy_vector: bytes
    legacy_images: _containers.RepeatedScalarFieldContainer[bytes]
    legacy_action: bytes
    reward: float
    done: bool
    max_step_reached: bool
    id: int
    forbidden: bytes
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    group_id: int
    group_reward: float
    def __init__(self, legacy_vector: _Optional[bytes] = ..., legacy_images: _Optional[_Iterable[bytes]] = ..., legacy_action: _Optional[bytes] = ..., reward: _Optional[float] = ..., done: bool = ..., max_step_reached: bool = ..., id: _Optional[int] = ..., forbidden: _Optional[bytes] = ..., observations: _Optional[_Iterable[bytes]] = ..., group_id: _Optional[int] = ..., group_reward: _Optional[float] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("shape", "compression", "png", "floats", "channel_mapping", "dimension_properties", "observation_type", "name")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    PNG_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    compression: int
    png: bytes
    floats: Floats
    channel_mapping: _containers.RepeatedScalarFieldContainer[int]
    dimension_properties: _containers.RepeatedScalarFieldContainer[int]
    observation_type: int
    name: str
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., compression: _Optional[int] = ..., png: _Optional[bytes] = ..., floats: _Optional[_Union[Floats, _Mapping]] = ..., channel_mapping: _Optional[_Iterable[int]] = ..., dimension_properties: _Optional[_Iterable[int]] = ..., observation_type: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class Floats(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("orders", "hello")
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    orders: Orders
    hello: TrainerHello
    def __init__(self, orders: _Optional[_Union[Orders, _Mapping]] = ..., hello: _Optional[_Union[TrainerHello, _Mapping]] = ...) -> None: ...

class TrainerHello(_message.Message):
    __slots__ = ("seed", "communication_version", "package_version", "capabilities", "num_areas")
    SEED_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATION_VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    NUM_AREAS_FIELD_NUMBER: _ClassVar[int]
    seed: int
    communication_version: str
    package_version: str
    capabilities: Capabilities
    num_areas: int
    def __init__(self, seed: _Optional[int] = ..., communication_version: _Optional[str] = ..., package_version: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ..., num_areas: _Optional[int] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("behaviors", "command", "side_channel")
    BEHAVIORS_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    behaviors: _containers.RepeatedCompositeFieldContainer[BehaviorActions]
    command: int
    side_channel: bytes
    def __init__(self, behaviors: _Optional[_Iterable[_Union[BehaviorActions, _Mapping]]] = ..., command: _Optional[int] = ..., side_channel: _Optional[bytes] = ...) -> None: ...

class BehaviorActions(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: bytes
    def __init__(self, name: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class ActionList(_message.Message):
    __slots__ = ("actions",)
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    actions: _containers.RepeatedCompositeFieldContainer[Action]
    def __init__(self, actions: _Optional[_Iterable[_Union[Action, _Mapping]]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("legacy", "continuous", "discrete")
    LEGACY_FIELD_NUMBER: _ClassVar[int]
    CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    legacy: bytes
    continuous: bytes
    discrete: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, legacy: _Optional[bytes] = ..., continuous: _Optional[bytes] = ..., discrete: _Optional[_Iterable[int]] = ...) -> None: ...

class DemoHeader(_message.Message):
    __slots__ = ("api_version", "name", "entries", "episodes", "mean_reward")
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    MEAN_REWARD_FIELD_NUMBER: _ClassVar[int]
    api_version: int
    name: str
    entries: int
    episodes: int
    mean_reward: float
    def __init__(self, api_version: _Optional[int] = ..., name: _Optional[str] = ..., entries: _Optional[int] = ..., episodes: _Optional[int] = ..., mean_reward: _Optional[float] = ...) -> None: ...

class DemoEntry(_message.Message):
    __slots__ = ("record", "action")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    record: Record
    action: Action
    def __init__(self, record: _Optional[_Union[Record, _Mapping]] = ..., action: _Optional[_Union[Action, _Mapping]] = ...) -> None: ...
