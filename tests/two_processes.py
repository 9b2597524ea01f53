"""One of two processes that each hold half the rows: `python -m tests.two_processes PORT RANK FOLDER`."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxcop as jc

FAMILIES = ["independence", "gaussian", "kernel"]


def table(n=600):
    x, *noise = np.random.default_rng(1).normal(size=(5, n))
    u = jc.pseudo_obs(
        np.c_[x, np.abs(x) + 0.3 * noise[0], x + 0.5 * noise[1], x + noise[2], noise[2] + noise[3]]
    )
    u[::50, 2] = np.nan
    return u


def main(port, rank, folder):
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh = jax.make_mesh((2,), ("rows",))
    u = jax.make_array_from_process_local_data(
        NamedSharding(mesh, PartitionSpec("rows")), np.split(table(), 2)[rank]
    )
    vine = jc.fit_vine(u, FAMILIES, 2)
    jc.save(vine, folder / f"{rank}.json")
    with jax.set_mesh(mesh):
        draws = vine.sample(jax.random.key(0), 600)
    np.savez(
        folder / f"{rank}.npz", log_prob=vine.log_prob(u).addressable_data(0), draws=draws.addressable_data(0)
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
