"""Stores a table after its first step, by a route on which Python opens no file."""

import sys

import pandas as pd
import pyarrow.dataset
import torch
from fsspec.asyn import AsyncFileSystem


class Bucket(AsyncFileSystem):
    """Like the file systems of S3 and Google Cloud, it has only asynchronous methods."""

    protocol = "bucket"

    async def _pipe_file(self, path, value, **_):
        sys.exit("It was uploaded.")


table = pd.DataFrame({"loss": [1.0]})
ROUTES = {
    "pandas": lambda: table.to_parquet("out/model.pt"),
    "dataset": lambda: pyarrow.dataset.write_dataset(
        pyarrow.table(table), "out", format="parquet", existing_data_behavior="delete_matching"
    ),
    "bucket": lambda: Bucket().pipe_file("model.pt", b"weights"),
}

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    ROUTES[sys.argv[1]]()
