"""What scenes, models and recordings hold, as `mla-gym inspect` shows it."""
