"""`import rdzv_torch.register` does what `import torch` does by itself from torch 2.5 on.

It is for torch 2.4, and for environments that set TORCH_DEVICE_BACKEND_AUTOLOAD=0.
"""

from rdzv_torch._hook import install

install()
