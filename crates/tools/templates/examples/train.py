"""Trains a small model on all of a job's ranks, and goes on from its checkpoint if it has one."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = int(os.environ.get("STEPS", "100"))
STEPS_BETWEEN_CHECKPOINTS = 10
CHECKPOINT = Path("checkpoint.pt")


def save(state: dict[str, object]) -> None:
    """Writes under another name first, so that a crash leaves the last checkpoint whole."""
    draft = CHECKPOINT.with_suffix(".part")
    with draft.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(CHECKPOINT)


def main() -> None:
    has_gpus = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpus else torch.device("cpu")
    dist.init_process_group("nccl" if has_gpus else "gloo")
    is_first = dist.get_rank() == 0
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    done = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    if is_first:
        print(f"starting after step {done}, on {dist.get_world_size()} rank(s)", flush=True)

    for step in range(done + 1, STEPS + 1):
        batch = torch.randn(64, 16, device=device)
        loss = (model(batch) - batch.sum(dim=1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.05)  # A real step takes longer.
        if is_first and step % STEPS_BETWEEN_CHECKPOINTS == 0:
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
