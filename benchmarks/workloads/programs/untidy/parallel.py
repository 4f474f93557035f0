"""A data-parallel job with several faults: torchrun --nproc-per-node 2 parallel.py JOB."""

import common
import tiny
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from transformers import BertForSequenceClassification

FAULTS = {"ddp_distill": ("sampler", "padding", "teacher")}


def ddp_distill(run):
    """Distils BERT on two ranks, twelve different sentences in a step."""
    dist.init_process_group("gloo")
    world = dist.get_world_size()
    sentences = [torch.randint(3, tiny.VOCAB, (n,)) for n in torch.randint(16, 29, (12 * run.steps,))]

    def collate(rows):
        width = max(map(len, rows)) if run.fix("padding") else 56  # cause: ddp_distill.padding
        return torch.stack([F.pad(row, (0, width - len(row))) for row in rows])  # cause: ddp_distill.padding

    if run.fix("sampler"):
        sampler = DistributedSampler(sentences, shuffle=False)
        loader = DataLoader(sentences, batch_size=12 // world, sampler=sampler, collate_fn=collate)
    else:
        loader = DataLoader(sentences, batch_size=12, collate_fn=collate)  # cause: ddp_distill.sampler
    teacher = BertForSequenceClassification(tiny.bert(layers=4)).eval()  # cause: ddp_distill.teacher
    if run.fix("teacher"):
        teacher.requires_grad_(False)
    student = DistributedDataParallel(BertForSequenceClassification(tiny.bert(layers=1)))
    optimizer = torch.optim.AdamW(student.parameters(), lr=1e-4)
    for ids in loader:  # cause: ddp_distill.sampler
        inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
        taught = teacher(**inputs).logits  # cause: ddp_distill.teacher  # cause: ddp_distill.padding
        logits = student(**inputs).logits  # cause: ddp_distill.padding
        loss = F.cross_entropy(logits, taught.softmax(-1))
        optimizer.zero_grad()
        loss.backward()  # cause: ddp_distill.teacher
        optimizer.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        run.record(total.item() / world)


if __name__ == "__main__":
    common.main(ddp_distill, faults=FAULTS)
