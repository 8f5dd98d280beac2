import copy

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close

import nonlin as nl
from examples import learnable
from nonlin.torch import Activation
from tests.interop.cases import cubic, snake


def test_learnable_parameters_lie_along_the_channel_axis():
    alpha, c, x = torch.rand(3) + 0.5, torch.rand(3, 3), torch.randn(2, 3, 4, 3)
    module = Activation(snake, learnable={"alpha": alpha}, channel_axis=1)
    assert list(module.state_dict()) == ["alpha"]
    assert torch.equal(module(x), snake(x, alpha[:, None, None]))
    assert torch.equal(Activation(cubic, {"c": c}, 1)(x), cubic(x, c[..., None, None]))
    assert torch.equal(Activation(snake, alpha=alpha).double()(x), snake(x, alpha))
    with pytest.raises(ValueError, match="alpha has 3 channels"):
        module(x[:, :1])


def test_activation_takes_names_options_and_gates():
    x = torch.randn(5, 4)
    assert torch.equal(Activation("onnx:Elu", alpha=2)(x), nl.elu(x, 2))
    assert torch.equal(Activation("softmax", axis=0)(x), nl.softmax(x, 0))
    assert torch.equal(Activation("swiglu")(x, -x), nl.swiglu(x, -x))
    with pytest.raises(TypeError, match="cannot learn 'beta'; it can learn alpha"):
        Activation("elu", ["beta"])
    with pytest.raises(TypeError, match="learnable must list names"):
        Activation("elu", True)
    with pytest.raises(TypeError, match=r"use @nl\.activation"):
        Activation(torch.relu)


@pytest.mark.parametrize("name", ["snake", "xielu", "pade"])
def test_the_examples_learn(name):
    torch.manual_seed(0)
    module = learnable.modules(16)[name]
    first = copy.deepcopy(list(module.parameters()))
    before, after = learnable.fit(module, 16, steps=200)
    assert after < before / 4
    assert not any(map(torch.equal, first, module.parameters()))


def test_a_norms_weight_and_bias_can_be_learned():
    ours = Activation("layer_norm", {"weight": torch.ones(6), "bias": torch.zeros(6)}, 1, axis=1)
    theirs, x = nn.LayerNorm(6), torch.randn(4, 6, 3)
    theirs.load_state_dict(ours.state_dict())
    results = ours(x), theirs(x.mT).mT
    for y in results:
        y.sin().sum().backward()
    assert_close(*results)
    assert_close(*([p.grad for p in module.parameters()] for module in (ours, theirs)))
    with pytest.raises(TypeError, match="cannot learn 'axis'"):
        Activation("rms_norm", ["axis"])


def test_setting_a_parameter_takes_effect_or_raises():
    module, x = Activation("softplus"), torch.randn(5)
    module.beta = 10.0
    assert module.beta == 10
    assert torch.equal(module(x), nl.softplus(x, 10.0))
    module.beta = nn.Parameter(torch.full((5,), 2.0))
    assert list(module.state_dict()) == ["beta"]
    assert_close(module(x), nl.softplus(x, 2.0))
    with pytest.raises(TypeError, match="cannot assign"):
        module.beta = 3.0
    with pytest.raises(ValueError, match="min_val"):
        Activation("hardtanh").min_val = 5.0
    rows = Activation("softmax")
    rows.axis = 0
    assert torch.equal(rows(torch.ones(2, 4)), torch.full((2, 4), 0.5))


def test_reset_parameters_fills_a_module_that_was_made_on_the_meta_device():
    with torch.device("meta"):
        modules = [
            Activation("leaky_relu", ["negative_slope"], negative_slope=0.25),
            Activation(snake, {"alpha": torch.ones(3)}),
            Activation(snake, {"alpha": [1.0, 2.0]}),
        ]
    for module, first in zip(modules, [[0.25], [1.0] * 3, [1.0, 2.0]], strict=True):
        module.to_empty(device="cpu").reset_parameters()
        assert next(module.parameters()).tolist() == first
    assert modules[0](torch.tensor(-4.0)).tolist() == -1


@pytest.fixture
def mesh():
    """A process group of one, which needs no network."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.skipif(torch.__version__ < "2.10", reason="its fake group garbles any gradient")
def test_fsdp2_shards_a_learnable_number(mesh):
    from torch.distributed.fsdp import fully_shard

    model = nn.Sequential(nn.Linear(4, 4), Activation("leaky_relu", ["negative_slope"]))
    plain, x = copy.deepcopy(model), torch.randn(8, 4)
    fully_shard(model, mesh=mesh)[1].reset_parameters()
    for each in (model, plain):
        each(x).sum().backward()
    assert_close(model[1].negative_slope.grad.to_local(), plain[1].negative_slope.grad)


def test_dropout_of_a_dtensor_has_the_mask_of_the_whole_tensor(mesh):
    from torch.distributed.tensor import DTensor, Shard

    x = torch.ones(6, 8, requires_grad=True)
    y = nl.dropout(DTensor.from_local(x, mesh, [Shard(0)]), 0.5, seed=3)
    y.to_local().sum().backward()
    assert torch.equal(y.to_local(), nl.dropout(x, 0.5, seed=3))
    assert torch.equal(x.grad, y.to_local())
    assert isinstance(nl.dropout(y), DTensor)
