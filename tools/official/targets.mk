# Chainer's official examples under `chainer-guard run`, with and without faults. Uses tools/upstream/targets.mk.

.PHONY: official-examples

official-examples: $(UPSTREAM)/newest/ready | $(CHAINER_SOURCE)
	$(NEWEST) tools/official/survive.py $(CHAINER_SOURCE)
