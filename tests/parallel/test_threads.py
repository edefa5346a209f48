import numpy as np
import pytest
import torch

from tabdet.exact.compiler import kernel, use_kernels
from tabdet.parallel import barrier, threads
from tabdet.parallel.barrier import meet

CPU = torch.device("cpu")


@kernel
def pass_the_parcel(meeting, cells, rank, size, rounds):
    for _ in range(rounds):
        neighbour = cells[(rank + 1) % size]
        if not meet(meeting, size):
            return
        cells[rank] = neighbour + 1
        if not meet(meeting, size):
            return


@pytest.mark.slow
def test_a_group_larger_than_the_machine_stays_in_step():
    meeting, cells = barrier.new_barrier(), np.arange(7) * 1000
    threads.run_together(lambda rank: pass_the_parcel(meeting, cells, rank, 7, 700), 7)
    assert cells.tolist() == [rank * 1000 + 700 for rank in range(7)]


@pytest.mark.parametrize("failing", [0, 2])
def test_a_failure_releases_the_rest_of_the_threads(failing):
    meeting, cells = barrier.new_barrier(), np.zeros(3, np.int64)

    def task(rank):
        if rank == failing:
            raise KeyboardInterrupt
        pass_the_parcel(meeting, cells, rank, 3, 10)

    with pytest.raises(KeyboardInterrupt):
        threads.run_together(task, 3, abort=lambda: barrier.abort(meeting))


def test_ranges_cover_the_length_and_tasks_share_the_budget():
    with threads.limited_to(6):
        assert threads.over_ranges(lambda *span: span, 10, grain=3) == [(0, 3), (3, 6), (6, 10)]
        assert threads.each(lambda i: (i, threads.available()), [0, 1], CPU) == [(0, 3), (1, 3)]


def test_kernel_switch(monkeypatch):
    assert use_kernels(CPU) and not use_kernels(torch.device("cuda"))
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert not use_kernels(CPU)
    monkeypatch.setenv("TABDET_KERNELS", "fast")
    with pytest.raises(ValueError, match="TABDET_KERNELS"):
        use_kernels(CPU)
