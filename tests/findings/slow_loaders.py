"""A real loop with a slow worker. It fails unless the worker draws the numbers that its seed gives.

python slow_loaders.py fork|spawn dataset|collator
"""

import random
import sys
import time

import torch

METHOD, SLOW_PART = sys.argv[1:]


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        time.sleep(0.25 if SLOW_PART == "dataset" else 0)  # the dataset
        return random.random(), torch.utils.data.get_worker_info().seed


def collate(rows):
    time.sleep(0.25 if SLOW_PART == "collator" else 0)  # the collator
    return rows[0]


if __name__ == "__main__":
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        Rows(), collate_fn=collate, num_workers=1, prefetch_factor=1, multiprocessing_context=METHOD
    )
    drawn = []
    for number, seed in loader:
        model(torch.tensor([number])).backward()
        optimizer.step()
        drawn.append(number)
        expected = random.Random(seed)
        assert drawn == [expected.random() for _ in drawn]
