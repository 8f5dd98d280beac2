"""Attention's dropout, which Transformers calls as a function, with no module to swap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from nonlin.functions.dropout import dropout
from nonlin.functions.registry import get
from nonlin.torch.modules import suits_us


def is_attention(kind: type) -> bool:
    return kind.__module__.startswith("transformers.models.") and kind.__name__.endswith(
        "Attention"
    )


class OurDropout(TorchFunctionMode):
    """While this mode is active, `F.dropout` and attention use our dropout kernel."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        _: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        ours, kwargs = _STAND_INS.get(function), kwargs or {}
        result = ours(*args, **kwargs) if ours else None
        return function(*args, **kwargs) if result is None else result


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return dropout(input, p) if p and training and not inplace and suits_us(input) else None


def attention_with_dropout(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    **others: Any,
) -> Any:
    """Form all the attention weights, as PyTorch does when there is dropout.

    16-bit inputs are left to PyTorch, which widens them first.
    """
    narrow = query.element_size() < 4 or torch.is_autocast_enabled("cpu")
    unusual = any(others.values()) or (is_causal and attn_mask is not None)
    if not dropout_p or narrow or unusual or not suits_us(query):
        return None
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.is_floating_point():
        scores, attn_mask = scores + attn_mask, None
    return dropout(get("softmax")(scores, where=attn_mask), dropout_p) @ value


_STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: attention_with_dropout,
}
