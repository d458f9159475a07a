"""Twenty sound tasks of different kinds, of which triage should have nothing to say."""

import torch
import torchsde
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset


class Sound(nn.Module):
    """Its items are sequences of 6 steps with 4 features, their lengths and their classes."""

    def __init__(self):
        super().__init__()
        self.net, self.head = self.layers(), nn.Linear(4, 3)

    def layers(self):
        return nn.Linear(4, 4)

    def data(self):
        return {
            split: TensorDataset(torch.randn(18, 6, 4), torch.randint(1, 7, (18,)), torch.randint(3, (18,)))
            for split in ("train", "val")
        }

    def loss(self, batch, step=None):
        x, lengths, y = batch
        return self.score(self.head(self.encode(x, lengths).mean(1)), y)

    def encode(self, x, lengths):
        return self.net(x)

    def score(self, logits, y):
        return F.cross_entropy(logits, y)


def padding(x, lengths):
    return torch.arange(x.shape[1], device=x.device) >= lengths[:, None]


class Dropout(Sound):
    def layers(self):
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 4))


class FunctionalDropout(Sound):
    def encode(self, x, lengths):
        return F.dropout(self.net(x), 0.3, self.training)


class BatchNorm(Sound):
    def layers(self):
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(6, momentum=None), nn.GELU())


class Convolution(Sound):
    def layers(self):
        return nn.Sequential(nn.Conv1d(6, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.LeakyReLU(), nn.MaxPool1d(3, 1, 1))


class Attention(Sound):
    def layers(self):
        return nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=True)

    def encode(self, x, lengths):
        return self.net(x, x, x, key_padding_mask=padding(x, lengths))[0]


class CausalTransformer(Sound):
    def layers(self):
        return nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2, enable_nested_tensor=False
        )

    def encode(self, x, lengths):
        return self.net(x, mask=nn.Transformer.generate_square_subsequent_mask(6, device=x.device))


class Embedding(Sound):
    def layers(self):
        return nn.Embedding(8, 4, padding_idx=0)

    def encode(self, x, lengths):
        return self.net(x[..., 0].abs().mul(3).long().clamp(max=7))


class TiedWeights(Sound):
    def __init__(self):
        super().__init__()
        self.net = nn.Embedding(3, 4)
        self.head.weight = self.net.weight

    def encode(self, x, lengths):
        return self.net(x.argmax(-1) % 3)


class StackedLSTM(Sound):
    def layers(self):
        return nn.LSTM(4, 4, 3, dropout=0.2, batch_first=True)

    def encode(self, x, lengths):
        return self.net(x)[0]


class PackedGRU(Sound):
    def layers(self):
        return nn.GRU(4, 2, bidirectional=True)

    def encode(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self.net(packed)[0], batch_first=True)[0]


class ScheduledSampling(Sound):
    def layers(self):
        return nn.LSTMCell(4, 4)

    def encode(self, x, lengths):
        states = [self.net(x[:, 0])]
        for truth in x.unbind(1)[1:]:
            states.append(self.net(truth if torch.rand(()) < 0.5 else states[-1][0], states[-1]))
        return torch.stack([hidden for hidden, _ in states], 1)


class Variational(Sound):
    def layers(self):
        return nn.Linear(4, 8)

    def encode(self, x, lengths):
        mean, spread = self.net(x).chunk(2, -1)
        return torch.distributions.Normal(mean, F.softplus(spread)).rsample()


class AbsoluteError(Sound):
    def score(self, logits, y):
        return (logits - y[:, None]).abs().mean()


class SampledCRPS(Sound):
    def score(self, logits, y):
        draws = logits[:, :1] + logits[:, 1:2] * torch.randn(len(y), 8, device=y.device)
        return (draws - y[:, None]).abs().mean() - (draws[:, None] - draws[:, :, None]).abs().mean() / 2


class SpectralNorm(Sound):
    def layers(self):
        return parametrizations.spectral_norm(nn.Linear(4, 4))


class Checkpointed(Sound):
    def encode(self, x, lengths):
        return checkpoint(lambda rows: self.net(rows).tanh(), x, use_reentrant=False)


class PartlyFrozen(Sound):
    def layers(self):
        return nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.LayerNorm(4), nn.LazyLinear(4))


class DirectSDE(Sound):
    noise_type, sde_type = "diagonal", "ito"

    def f(self, t, y):
        return self.net(y).tanh()

    def g(self, t, y):
        return 0.3 * y.sigmoid()

    def encode(self, x, lengths):
        return self.solve(x[:, 0], torch.tensor([0.0, 0.5, 1.0], device=x.device)).transpose(0, 1)

    def solve(self, start, times):
        return torchsde.sdeint(self, start, times, dt=0.25)


class AdjointSDE(DirectSDE):
    sde_type = "stratonovich"

    def solve(self, start, times):
        options = {"method": "reversible_heun", "adjoint_method": "adjoint_reversible_heun"}
        return torchsde.sdeint_adjoint(self, start, times, dt=0.25, adjoint_params=self.net.parameters(), **options)


class PriorAndPosterior(DirectSDE):
    def h(self, t, y):
        return -y

    def solve(self, start, times):
        path, divergence = torchsde.sdeint(self, start, times, dt=0.25, method="euler", logqp=True)
        return path + 0.01 * divergence.sum(0)[:, None]


NAMES = [name for name, kind in list(globals().items()) if isinstance(kind, type) and Sound in kind.__mro__[1:]]
