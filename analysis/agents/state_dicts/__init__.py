"""Networks rebuilt from the tensors that `torch.save` wrote, without the code that defined them."""
