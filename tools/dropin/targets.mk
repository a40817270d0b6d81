# Chainer's own tests of its iterators and of StandardUpdater, run against the guard's classes.
# They come from the clone that tools/upstream makes, or from CHAINER_SOURCE=/path/to/a/copy.

DROPIN_TESTS = $(CHAINER_SOURCE)/tests

.PHONY: dropin-tests

dropin-tests: venv
	test -d $(DROPIN_TESTS) || $(MAKE) $(CHAINER_SOURCE)
	PYTHONPATH=tools/dropin $(PY) -m pytest -q -c /dev/null --rootdir=$(DROPIN_TESTS) --confcutdir=$(DROPIN_TESTS) \
		-p dropin -p no:cacheprovider --timeout=300 -W ignore -m "not gpu" \
		$(DROPIN_TESTS)/chainer_tests/iterators_tests \
		$(DROPIN_TESTS)/chainer_tests/training_tests/updaters_tests/test_standard_updater.py
