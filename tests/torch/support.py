import pytest

from nonlin.interop.torch.private import has_hooks

sees_hooks = pytest.mark.skipif(has_hooks(), reason="without private names, hooks are assumed")
