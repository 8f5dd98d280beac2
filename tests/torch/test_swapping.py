import copy
import gc
import inspect
import io
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoTokenizer, activations

import nonlin as nl
from nonlin.torch import Activation, accelerate, known, restore
from nonlin.torch.accelerated import is_installed
from tests.interop.cases import snake
from tests.torch.support import sees_hooks

LARGE = (1024, 4, 256)  # enough elements for every module to use our kernel

SETTINGS = {
    nn.CELU: (0.5,), nn.ELU: (0.5,), nn.GELU: ("tanh",), nn.GLU: (1,), nn.Hardshrink: (0.25,),
    nn.Hardtanh: (-2.0, 0.5), nn.LeakyReLU: (0.3,), nn.LogSoftmax: (1,), nn.PReLU: (4,),
    nn.Softmax: (1,), nn.Softplus: (2.0,), nn.Softshrink: (0.25,), nn.Threshold: (0.5, -1.0),
    nn.LayerNorm: ((4, 16),), nn.RMSNorm: (16,),
}  # fmt: skip
MODULES = {kind.__name__: kind(*SETTINGS.get(kind, ())) for kind in known._PYTORCH}
MODULES |= {
    f"hf:{name}": activations.ACT2FN[name] for name in activations.ACT2CLS if name != "linear"
}
MODULES["hf:xielu"].float()


def uses_nonlin(y):
    pending, seen = [y.grad_fn], set()
    while pending:
        seen.add(node := pending.pop())
        pending += [before for before, _ in node.next_functions if before and before not in seen]
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in seen)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 64), nn.GELU(), nn.Dropout(0.5), nn.Linear(64, 3), nn.PReLU())


def twins(name):
    return MODULES[name], accelerate(copy.deepcopy(MODULES[name]))


def around_the_switch(module):
    """A seeded input just below the size at which the module changes kernels, then one at it."""
    rows = max(known.known(type(module)).from_size // 64, 2)
    for count in (rows - 1, rows):
        x = 2 * torch.randn(count, 4, 16, generator=torch.Generator().manual_seed(count))
        x[0, :, :8] = torch.tensor([0, 0.25, -0.25, 0.5, -2, 6, 1, -1])  # the kinks
        yield x.requires_grad_()


@pytest.mark.parametrize("name", MODULES)
def test_each_known_module_keeps_its_values_and_gradients_at_every_size(name):
    for x in around_the_switch(MODULES[name]):
        results = []
        for module in twins(name):
            y = module(x)
            dy = torch.linspace(0.5, 1, y.numel()).reshape(y.shape)
            dx, *others = torch.autograd.grad(y, [x, *module.parameters()], dy)
            results.append((y, dx, *(gradient / x.numel() for gradient in others)))
        assert_close(*results, rtol=1e-4, atol=1e-5)
    assert uses_nonlin(y)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("changed", ["input", "output"])
def test_what_could_be_changed_in_place_still_can(name, changed):
    *_, x = around_the_switch(MODULES[name])

    def gradient(module):
        y = module(hidden := x * 1)
        (hidden if changed == "input" else y).mul_(2)
        return torch.autograd.grad(y.square().sum(), x)

    before, after = twins(name)
    try:
        expected = gradient(before)
    except RuntimeError:
        return  # PyTorch's own module keeps that tensor
    assert_close(gradient(after), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_a_row_without_a_finite_maximum_is_nan_at_every_size(name):
    for x in around_the_switch(MODULES[name]):
        with torch.no_grad():
            x[0, :, 0], x[1, 0, 0], x[2, 0, 0] = -torch.inf, torch.inf, -torch.inf
        before, after = (module(x) for module in twins(name))
        assert_close(after, before, equal_nan=True)


@pytest.mark.parametrize("kind", [nn.ReLU, nn.Tanh, nn.Sigmoid])
def test_a_residual_may_be_added_in_place_around_an_activation_and_its_dropout(kind):
    block = accelerate(nn.Sequential(kind(), nn.Dropout(1e-9)))
    x = torch.randn(LARGE, requires_grad=True)
    hidden = x * 1
    hidden += block(hidden)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (hidden, x + kind()(x))))


def test_a_model_keeps_its_modules_keys_and_types_and_reports_the_rest():
    model, changes = network(), []
    modules, keys, kinds = list(model), list(model.state_dict()), list(map(type, model.modules()))
    assert accelerate(model, report=changes.append) is model
    assert (list(model), list(model.state_dict())) == (modules, keys)
    assert list(map(type, model.modules())) == kinds
    accelerate(model, report=changes.append)
    assert list(map(str, changes)) == [
        "1: GELU -> nonlin gelu from 262,144 elements",
        "2: Dropout -> nonlin dropout",
        "4: PReLU -> nonlin leaky_relu from 524,288 elements",
        "1: gelu, dropout -> one fused pass",
    ]


def test_what_we_do_not_know_stays_as_it_is_and_is_reported():
    class Doubled(nn.ReLU):
        def forward(self, x):
            return 2 * super().forward(x)

    patched, changes = nn.Tanh(), []
    patched.forward = torch.sin
    model = nn.Sequential(Doubled(), patched, nn.Dropout2d(), nn.Softplus(threshold=1))
    accelerate(model, changes.append)
    assert not any(map(is_installed, model[:3]))
    assert (model[3](torch.full(LARGE, 2.0)) == 2).all()
    assert [(x.path, x.after[:4]) for x in changes] == [(path, "left") for path in "0123"]
    assert restore(model)[1].forward is torch.sin


def test_restore_leaves_no_trace_so_allow_listed_loading_works():
    model = restore(accelerate(network()))
    assert [vars(m).keys() for m in model.modules()] == [
        vars(m).keys() for m in network().modules()
    ]
    torch.save(model, buffer := io.BytesIO())
    with torch.serialization.safe_globals([type(module) for module in model.modules()]):
        loaded = torch.load(io.BytesIO(buffer.getvalue()))
    assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda module: module._replicate_for_data_parallel()],
    ids=["copy", "deepcopy", "replica"],
)
def test_copies_and_replicas_use_their_own_state(duplicate):
    module, x = accelerate(nn.LeakyReLU(0.5)), -torch.ones(LARGE, requires_grad=True)
    other = duplicate(module)
    other.negative_slope = 0.25
    assert (module(x) == -0.5).all()
    assert (other(x) == -0.25).all()
    assert uses_nonlin(other(x))


def test_a_class_that_is_given_later_decides_the_forward():
    class Negated(nn.Tanh):
        def forward(self, x):
            return -x

    module = accelerate(nn.Tanh())
    module.__class__ = Negated
    assert (module(torch.ones(LARGE)) == -1).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tools_that_go_by_type_or_source_work_as_before():
    from torch.ao.quantization import fuse_modules, get_default_qconfig_mapping, quantize_fx

    model, x = accelerate(network()).eval(), torch.randn(8, 4)
    assert_close(torch.jit.script(model)(x), model(x))
    assert inspect.signature(model[1].forward) == inspect.signature(nn.GELU().forward)
    pair = accelerate(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout())).eval()
    assert type(fuse_modules(pair, ["0", "1"])[0]).__name__ == "LinearReLU"
    with warnings.catch_warnings(action="ignore"):
        prepared = quantize_fx.prepare_fx(pair, get_default_qconfig_mapping(), (x,))
    assert "LinearReLU" in {type(module).__name__ for module in prepared.modules()}


def test_a_model_that_release_0_1_saved_still_loads():
    stored = torch.load(Path(__file__).with_name("stored") / "accelerated.pt", weights_only=False)
    model = stored["model"]
    assert_close(model.eval()(stored["x"]), stored["y"])
    assert [type(module) for module in model[:3]] == [nn.Linear, nn.GELU, nn.Dropout]
    assert all(map(is_installed, [model, model[1], model[2]]))
    model[3].reset_parameters()
    fresh = Activation("leaky_relu", ["negative_slope"])
    fresh.load_state_dict(model[3].state_dict())
    assert fresh.negative_slope.tolist() == [0.25]


@sees_hooks
def test_fusing_changes_nothing_that_a_hook_or_a_slice_can_see():
    model, x, seen = accelerate(network()[:3]), torch.randn(256, 4), []

    def seeded():
        torch.manual_seed(1)
        return model(x)

    fused = seeded()
    assert "Addmm" in fused.grad_fn.next_functions[0][0].name()
    model[1].register_forward_hook(lambda *call: seen.append(call[2]))
    assert_close(seeded(), fused)
    assert_close(seen, [nl.gelu(model[0](x))])


def test_each_dropout_obeys_its_own_mode_and_rate():
    model, x = accelerate(network()[:3]), torch.randn(256, 4)
    expected = network().eval()[:3](x)
    assert_close(model.eval()(x), expected)
    model[2].train().p = 0.25
    assert (model(x) == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    model.train()[2].eval()
    assert_close(model(x), expected)


@pytest.mark.parametrize("kind", [nn.ReLU, nn.SiLU, nn.Dropout])
@pytest.mark.parametrize("tracked", [False, True])
def test_in_place_modules_stay_in_place(kind, tracked):
    x = torch.randn(LARGE, requires_grad=tracked)
    hidden = x * 1
    accelerate(nn.Sequential(kind(inplace=True), nn.Dropout(0.5)))(hidden)
    expected = 2 * x * (hidden != 0) if kind is nn.Dropout else kind()(x)
    assert_close(hidden, expected)
    if tracked:
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (hidden, expected)))


def test_a_model_can_be_copied_pickled_and_traced():
    model = accelerate(network().append(Activation("leaky_relu", ["negative_slope"])))
    torch.save(model, buffer := io.BytesIO())
    loaded = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    x = torch.randn(9, 4)
    for other in (copy.deepcopy(model), loaded):
        assert list(map(type, other.modules())) == list(map(type, model.modules()))
        assert list(map(is_installed, other.modules())) == list(map(is_installed, model.modules()))
        assert torch.equal(other.eval()(x), model.eval()(x))
    traced = torch.fx.symbolic_trace(accelerate(network()))
    assert_close(traced.eval()(x), network().eval()(x))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("padded", [False, True])
def test_transformers_attention_drops_with_our_kernel(family, attention, padded):
    sizes = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    rates = ["hidden_dropout_prob", "attention_probs_dropout_prob"]
    rates += ["attn_pdrop", "embd_pdrop", "resid_pdrop"]
    config = AutoConfig.for_model(family, **sizes, **dict.fromkeys(rates, 1e-9))
    torch.manual_seed(0)
    model = AutoModel.from_config(config, attn_implementation=attention).train()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    tokens = torch.arange(12).reshape(2, 6) % 9
    mask = tokens < 7 if padded else None
    fast = pickle.loads(pickle.dumps(accelerate(copy.deepcopy(model))))
    with torch.profiler.profile(acc_events=True) as profile:
        y = fast(tokens, attention_mask=mask).last_hidden_state
    assert "aten::bernoulli_" not in {event.name for event in profile.events()}
    assert_close(y, model(tokens, attention_mask=mask).last_hidden_state, rtol=1e-3, atol=1e-3)


def _train(rank, store, x):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    alone = accelerate(network().insert(1, Activation(snake, {"alpha": torch.ones(64)}, 1)))
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    for step in range(3):
        for model, shards in ((alone, [0, 1]), (shared, [rank])):
            model.zero_grad()
            for shard in shards:
                torch.manual_seed(2 * step + shard)
                (model(x[shard]).square().mean() / len(shards)).backward()
            for parameter in model.parameters():
                parameter.data -= 0.1 * parameter.grad
    assert_close(shared.module.state_dict(), alone.state_dict())
    # The model must not be the group's last owner: it would stop the group's threads while it
    # holds the GIL, which one of them may be waiting for.
    del model, shared
    gc.collect()
    distributed.destroy_process_group()


@pytest.mark.slow
def test_distributed_data_parallel_equals_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(_train, (tmp_path / "store", torch.randn(2, 256, 4)), nprocs=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"]
)
def test_pretrained_models_give_the_same_outputs(name):
    model = AutoModel.from_pretrained(name)
    text = ["An activation is written once, and every kernel follows from that. " * 4] * 4
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    before = model(**tokens).last_hidden_state
    after = accelerate(model)(**tokens).last_hidden_state
    assert uses_nonlin(after)
    assert_close(after, before, rtol=1e-4, atol=1e-4)
