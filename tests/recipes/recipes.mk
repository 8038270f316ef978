.PHONY: recipes-quick recipes bench-rep-yolo

# The release that the recipes were measured with. If pip is pointed at a CPU build of it, that is
# taken, and the extras then need no CUDA build of several GB.
$(VENV)/torch.ok: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile torch==2.13.0
	touch $@

$(VENV)/dev.ok $(VENV)/recipes.ok $(VENV)/bench.ok: | $(VENV)/torch.ok

recipes-quick: $(VENV)/dev.ok ## run a tiny version of each recipe, on drawn faces
	$(BIN)/pytest -v tests/recipes/test_quick.py

DATA    ?= ../shared/data
TEACHER ?= yunet
RECIPE  := $(BIN)/facesieve recipe
BOXED    = --test $(DATA)/voc_faces --test $(DATA)/wider

recipes: $(VENV)/recipes.ok ## the figures of docs/recipes.md, in half an hour; DATA holds the data sets
	$(RECIPE) lbp $(DATA)/orl -o build/recipes/lbp
	for memory in 512 0; do for seed in 0 1 2; do \
		$(RECIPE) sketch $(DATA)/cufs --memory $$memory --seed $$seed -o build/recipes/sketch-$$memory-$$seed || exit; \
	done; done
	$(RECIPE) rep-yolo $(DATA)/lfw $(DATA)/cufs/train/photos --teacher $(TEACHER) --baseline $(TEACHER) \
		$(BOXED) -o build/recipes/rep-yolo
	$(RECIPE) rep-yolo build/recipes/rep-yolo/work/scenes --no-curriculum $(BOXED) -o build/recipes/rep-yolo-plain

bench-rep-yolo: $(VENV)/recipes.ok ## REP-YOLO's parameters and speed, before and after folding
	$(BIN)/python -m tests.bench.rep_yolo
