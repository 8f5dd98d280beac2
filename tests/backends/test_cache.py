"""The launch cache evicts by use."""

from nonlin.backends.cache import LaunchCache


def test_an_entry_in_use_outlives_any_number_of_others():
    cache = LaunchCache(capacity=8)
    cache.put("kept", 0)
    for key in range(1000):
        cache.put(key, key)
        if key % 7 == 0:
            assert cache.get("kept") == 0
    assert all(cache.get(key) is None for key in range(980))
    assert [cache.get(key) for key in range(996, 1000)] == [996, 997, 998, 999]
