"""The seam over workers, with real processes on the loopback interface."""

import os
import sys
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist

from tabdet.exact import workers
from tabdet.nn import TabNet
from tabdet.verify import checks
from tests import cases


def network_gradient(rows):
    X = torch.tensor(cases.pseudo_random(50, 3)) * torch.arange(1, 51)[:, None]
    network = TabNet([0, 0, 0], 2, n_d=4, n_a=4)
    network(X[rows]).backward(X[rows, :2])
    return network.weights[0].grad


def work(rank, store, whole_gradient):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), 2, rank)
    with workers.joined(dist.group.WORLD):
        assert torch.equal(network_gradient([slice(13), slice(13, 50)][rank]), whole_gradient)
        for kernels in ("numba", "torch"):
            os.environ["TABDET_KERNELS"] = kernels
            for name in ("boost-quantile", "boost-features", "boost-trials"):
                model, X, y, weight = cases.case(name)
                # Unequal shards: one lacks a class and a town, and both hold copies of one row.
                first = (
                    (y.astype(str) != "top") & (X["town"] != "Ely") & (np.arange(len(X)) % 3 == 0)
                )
                own = first.to_numpy() == (rank == 0)
                model.fit(X[own], y[own], sample_weight=weight[own])
                assert model.fingerprint_ == checks.recorded()[name]["fingerprint"]
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_two_workers_agree_with_one(tmp_path):
    arguments = tmp_path / "store", network_gradient(slice(50))
    assert torch.multiprocessing.spawn(work, arguments, nprocs=2) is None
