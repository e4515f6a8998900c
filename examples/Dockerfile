# An image for the trainer and for the nodes of a Ray cluster. From the repository's root:
#
#   docker build --file examples/Dockerfile --tag mla-gym .
#   docker run --init --shm-size 2g --stop-timeout 60 --volume "$PWD:/job" mla-gym \
#     mla-gym train Soccer.yaml --env builds/Soccer --no-graphics --instances 8 --run-id x --continue
#
# `docker stop` saves the run, and the same command goes on with it. For cameras, leave out
# --no-graphics and give the game a display. xvfb-run would not pass the signal to stop on, so write:
#
#     sh -c 'Xvfb :0 & DISPLAY=:0 exec mla-gym train ...'
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgl1 libgl1-mesa-dri xvfb \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY mla_gym /source/mla_gym
COPY wrappers /source/wrappers
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[train,ray]"

ENV RAY_USAGE_STATS_ENABLED=0
WORKDIR /job
CMD ["mla-gym", "--help"]
