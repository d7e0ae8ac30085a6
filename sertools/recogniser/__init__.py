"""A recogniser for unseen speakers, languages and rooms. docs/recogniser.md is its model card."""

import os

# ONNX Runtime reads this on import. Its `disable_telemetry_events` is not enough: by the time that can be called, it
# may have stored a device identifier and emitted an event (see Privacy.md in the onnxruntime package).
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
