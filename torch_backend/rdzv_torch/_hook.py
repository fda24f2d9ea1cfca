"""What `import torch` and torchrun load."""


def install() -> None:
    pass


def torchrun_handler() -> None:
    pass
