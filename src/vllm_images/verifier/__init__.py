"""`verify` puts this into a container, so it has the runtime's rules. No image holds it."""

HOME = "/.vllm-images-verify"
