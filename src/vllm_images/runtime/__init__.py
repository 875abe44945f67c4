"""This goes into every image, so it uses only the standard library of Python 3.10 to 3.14."""

IMAGE_DIR = "/opt/vllm-images"
GUARD_FILE = "vllm_images_guard.pth"  # in the serving Python's site-packages
PLUGIN_PREFIX = "vllm_images_plugin_"  # of the packages that plugin patches become
LOADING_SECONDS = 3600  # that a server may take to become healthy
