from vllm_images.cli import main

main()
