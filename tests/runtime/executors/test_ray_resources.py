import pytest

from lab.runtime.executors.ray_resources import fit_request


def node(alive=True, group=None, **resources):
    return {"Alive": alive, "Resources": resources, "Labels": {"ray.io/node-group": group} if group else {}}


@pytest.mark.parametrize(
    ("nodes", "reserved", "remark"),
    [
        ([node(CPU=64), node(CPU=16, GPU=1)], (16, 0.5), None),
        ([node(CPU=64), node(CPU=4, GPU=1)], (4, 0.5), "reserving cpu: 4, gpu: 0.5"),
        ([node(CPU=8), node(alive=False, CPU=16, GPU=1)], (8, 0), "reserving cpu: 8, gpu: 0"),
        ([node(group="head", CPU=2)], (16, 0.5), "waiting for one to join"),
        ([node()], (16, 0.5), "waiting for one to join"),
    ],
    ids=["fits", "mixed", "no GPU", "autoscaling", "only a head"],
)
def test_a_request_is_one_that_a_single_node_meets_or_will(nodes, reserved, remark):
    request = fit_request(15.5, 0.5, nodes)
    assert (request.cpus, request.gpus) == reserved
    assert request.remark.endswith(remark) if remark else not request.remark
