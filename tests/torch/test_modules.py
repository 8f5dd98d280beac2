import copy
import gc
import io
import pickle

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoTokenizer, activations

import nonlin as nl
from examples import learnable
from nonlin.torch import Activation, Dropout, accelerate, known
from tests.interop.cases import cubic, snake

LARGE = (512, 4, 256)  # enough elements for every module to use our kernel

SETTINGS = {
    nn.CELU: (0.5,), nn.ELU: (0.5,), nn.GELU: ("tanh",), nn.GLU: (1,), nn.Hardshrink: (0.25,),
    nn.Hardtanh: (-2.0, 0.5), nn.LeakyReLU: (0.3,), nn.LogSoftmax: (1,), nn.PReLU: (4,),
    nn.Softmax: (1,), nn.Softplus: (2.0,), nn.Softshrink: (0.25,), nn.Threshold: (0.5, -1.0),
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
    return any("Recorded" in node.name() for node in seen)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 64), nn.GELU(), nn.Dropout(0.5), nn.Linear(64, 3), nn.PReLU())


@pytest.mark.parametrize("name", MODULES)
def test_each_known_module_keeps_its_values_and_gradients(name):
    x = (2 * torch.randn(LARGE, generator=torch.Generator().manual_seed(0))).requires_grad_()
    results = []
    for module in (MODULES[name], accelerate(copy.deepcopy(MODULES[name]))):
        y = module(x)
        dx, *others = torch.autograd.grad(y, [x, *module.parameters()], torch.full_like(y, 0.5))
        results.append((y, dx, *(gradient / x.numel() for gradient in others)))
    assert uses_nonlin(y)
    assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_model_keeps_its_modules_keys_and_types_and_reports_the_rest():
    model, changes = network(), []
    modules, keys = list(model), list(model.state_dict())
    assert accelerate(model, report=changes.append) is model
    assert (list(model), list(model.state_dict())) == (modules, keys)
    assert isinstance(model[1], nn.GELU)
    assert isinstance(model[2], Dropout)
    accelerate(model, report=changes.append)
    assert list(map(str, changes)) == [
        "1: GELU -> nonlin gelu",
        "2: Dropout -> nonlin dropout",
        "4: PReLU -> nonlin leaky_relu",
        "1: gelu, dropout -> one fused pass",
    ]


def test_what_we_do_not_know_stays_as_it_is():
    class Doubled(nn.ReLU):
        def forward(self, x):
            return 2 * super().forward(x)

    patched = nn.Tanh()
    patched.forward = torch.sin
    model = accelerate(nn.Sequential(Doubled(), patched, nn.Dropout2d(), nn.Softplus(threshold=1)))
    assert [type(module) for module in model[:3]] == [Doubled, nn.Tanh, nn.Dropout2d]
    assert (model[3](torch.full(LARGE, 2.0)) == 2).all()


def test_fusing_changes_nothing_that_a_hook_or_a_slice_can_see():
    model, x, seen = accelerate(network())[:3], torch.randn(256, 4), []

    def seeded():
        torch.manual_seed(1)
        return model(x)

    fused = seeded()
    assert "Addmm" in fused.grad_fn.next_functions[0][0].name()
    model[1].register_forward_hook(lambda *call: seen.append(call[2]))
    assert_close(seeded(), fused)
    assert_close(seen, [nl.gelu(model[0](x))])


def test_each_dropout_obeys_its_own_mode_and_rate():
    model, x = accelerate(network())[:3], torch.randn(256, 4)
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
