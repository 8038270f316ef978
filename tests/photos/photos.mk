.PHONY: bench-photos

build/models/test/model.json: tests/photos/models.py | $(VENV)/dev.ok
	rm -f $@
	$(BIN)/python -m tests.photos.models

TEST_NEEDS += build/models/test/model.json

bench-photos: $(VENV)/dev.ok build/models/test/model.json ## accuracy and speed on photos and video; needs ../shared/data
	$(BIN)/python -m tests.bench.photos $(ARGS)
