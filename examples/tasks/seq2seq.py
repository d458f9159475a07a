"""An LSTM encoder and decoder with attention, which learns to write a string of digits backwards."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

PAD, START, END, TOKENS = 10, 11, 12, 13


class Seq2Seq(nn.Module):
    def __init__(self, width=16, hidden=48):
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, width, padding_idx=PAD)
        self.encoder, self.decoder = (nn.LSTM(width, hidden, batch_first=True) for _ in range(2))
        self.head = nn.Linear(2 * hidden, TOKENS)

    def data(self):
        strings = [torch.randint(10, (length,)) for length in torch.randint(5, 13, (4000,)).tolist()]
        return {"train": strings[:3000], "val": strings[3000:3500], "test": strings[3500:]}

    def collate(self, items):
        targets = [torch.tensor([START, *digits.flip(0).tolist(), END]) for digits in items]
        source, target = (pad_sequence(part, batch_first=True, padding_value=PAD) for part in (items, targets))
        return {"source": source, "target": target}

    def forward(self, source, written):
        """The logits of the token after each of `written`: `[items, time, tokens]`."""
        read, _ = self.encoder(self.embedding(source))  # padding comes last, so it changes no earlier state
        ends = (source != PAD).sum(1) - 1
        last = read.take_along_dim(ends.view(-1, 1, 1), dim=1).transpose(0, 1)
        queries, _ = self.decoder(self.embedding(written), (last, torch.zeros_like(last)))
        attention = (queries @ read.mT).masked_fill((source == PAD).unsqueeze(1), -torch.inf).softmax(2)
        return self.head(torch.cat([queries, attention @ read], dim=2))

    def loss(self, batch, step):
        logits, wanted = self(batch["source"], batch["target"][:, :-1]), batch["target"][:, 1:]
        losses = nn.functional.cross_entropy(logits.mT, wanted, ignore_index=PAD, reduction="none")
        right = (logits.argmax(2) == wanted) | (wanted == PAD)
        # A mean over each item's tokens, and then over the items, is the same however the batch is shared out.
        return {"loss": (losses.sum(1) / (wanted != PAD).sum(1)).mean(), "exact": right.all(1).float().mean()}

    @torch.no_grad()
    def translate(self, digits):
        written = [START]
        while written[-1] != END and len(written) <= 2 * len(digits):
            written.append(int(self(torch.tensor([digits]), torch.tensor([written]))[0, -1].argmax()))
        return written[1:-1]
