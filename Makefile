PYTHON ?= python3
TORCH := torch==2.13.0
BIN := .venv/bin
BUNDLES := shift_transunet_synapse shift_transunet_acdc getnet_brats
STUDIES ?= studies
PORT ?= 8000

# $(call environment,DIRECTORY): a virtual environment with torch, the CPU build unless there is an NVIDIA GPU.
define environment
	$(PYTHON) -m venv $(1)
	if nvidia-smi -L >/dev/null 2>&1; then $(1)/bin/pip install -q $(TORCH); else \
		$(1)/bin/pip install -q $(TORCH)+cpu 2>/dev/null || \
		$(1)/bin/pip install -q $(TORCH) --index-url https://download.pytorch.org/whl/cpu; fi
endef

.PHONY: install demo test lint configs pack bench gpu-check label-server test-label test-install test-export

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(call environment,.venv)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

demo: install
	$(BIN)/segbundle demo demo $(if $(BUNDLE),--bundle "$(BUNDLE)") $(if $(DATA),--data "$(DATA)") $(if $(MINUTES),--max_minutes $(MINUTES))

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

configs: install
	$(BIN)/segbundle configs

pack: install
	for bundle in $(or $(BUNDLE),$(BUNDLES)); do \
		$(BIN)/segbundle pack "$$bundle" dist --overwrite true $(if $(WEIGHTS),--ckpt_path "$(WEIGHTS)") || exit 1; done

.venv-nnunet/.installed:
	$(PYTHON) -m venv .venv-nnunet
	.venv-nnunet/bin/pip install -q torch==2.14.1 torchvision==0.29.1 nnunetv2
	touch $@

# BASELINE names another checkout to compare with. PEERS=false omits the other tools, and needs no nnU-Net.
SKIP_BASELINES := $(filter false,$(PEERS))
bench: install $(if $(SKIP_BASELINES),,.venv-nnunet/.installed)
	$(BIN)/python -m benchmarks.compare $(if $(SKIP_BASELINES),--skip_baselines,--nnunet .venv-nnunet/bin/python) \
		$(if $(ROWS),--rows $(ROWS)) $(if $(BASELINE),--other_checkout "$(BASELINE)") \
		$(if $(BRATS),--brats "$(BRATS)") $(if $(ACDC),--acdc "$(ACDC)") $(if $(DICOM),--dicom "$(DICOM)")

# Installs nothing: PYTHON must have this package's requirements (ITK apart), pytest, nvidia-ml-py and nnU-Net.
# NNUNET names another interpreter for nnU-Net. DEVICE=cpu exercises the check itself at toy sizes.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(if $(OUTPUT),--output "$(OUTPUT)") $(if $(ROWS),--rows "$(ROWS)") \
		$(if $(BRATS),--brats "$(BRATS)") $(if $(NNUNET),--nnunet "$(NNUNET)") $(if $(DEVICE),--device $(DEVICE)) \
		$(if $(TIMEOUT),--timeout $(TIMEOUT))

# MONAI Label's requirements pull in SAM 2 and an old NumPy, so they are listed by hand.
.venv-label/.installed: tests/monai-label.txt
	$(call environment,.venv-label)
	.venv-label/bin/pip install -q --no-deps monailabel==0.8.5 pydicom-seg==0.4.1 torchvision==0.15.2
	.venv-label/bin/pip install -q --no-warn-conflicts -r tests/monai-label.txt
	touch $@

# An app keeps its bundles once it exists, because training in MONAI Label changes their weights.
label-apps/monaibundle/model: | .venv-label/.installed install
	PATH="$(CURDIR)/.venv-label/bin:$$PATH" monailabel apps --download --name monaibundle --output label-apps
	$(MAKE) pack
	for zip in dist/*.zip; do $(BIN)/python -m zipfile -e "$$zip" $@; done

label-server: label-apps/monaibundle/model
	PATH="$(CURDIR)/.venv-label/bin:$$PATH" monailabel start_server --app label-apps/monaibundle \
		--studies "$(STUDIES)" --host 127.0.0.1 --port $(PORT) --conf zoo_source local --conf sam2 false \
		--conf models $$(echo $(BUNDLES) | tr ' ' ,)

test-label: install .venv-label/.installed
	$(BIN)/pytest -m slow tests/bundles/test_monai_label.py

test-install: install
	$(BIN)/pytest -m slow tests/bundles/test_install.py

test-export: install
	$(BIN)/pytest -m slow tests/bundles/test_bundles.py
