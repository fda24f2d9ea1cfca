import sys

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = accelerator.prepare(torch.nn.Linear(4, 1))
accelerator.backward(model(torch.full((1, 4), float(accelerator.process_index))).sum())
gradient = accelerator.unwrap_model(model).weight.grad[0, 0].item()
sys.stdout.write(f"{accelerator.process_index} of {accelerator.num_processes}: {gradient}\n")
accelerator.end_training()
