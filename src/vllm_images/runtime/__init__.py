"""What goes into every image. Standard library only, Python 3.10 to 3.14, relative imports."""

IMAGE_DIR = "/opt/vllm-images"
PLUGIN_PREFIX = "vllm_images_plugin_"  # of the packages that plugin patches become
