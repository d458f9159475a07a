from torch import nn


class Net(nn.Module):
    def __init__(self, shape):
        super().__init__()
        raise IndexError("a stored failure")
