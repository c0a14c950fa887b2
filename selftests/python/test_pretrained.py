# SPDX-License-Identifier: MIT
"""Pool.from_pretrained() against the libraries' own, on the CPU. The weights are random."""

import os
import tempfile
import unittest
import warnings
from pathlib import Path

import peft
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import berth

MiB = 1 << 20
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

LAYERS = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
ENCODER = {**LAYERS, "num_attention_heads": 4}
TEXT = {**ENCODER, "vocab_size": 256, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {**DECODER, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
BOTH_HALVES = {
    "vocab_size": 256,
    "d_model": 64,
    **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 4 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 64 for half in ("encoder", "decoder")},
    **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
}
WAVES = {**ENCODER, "conv_dim": (32, 32), "conv_stride": (4, 4), "conv_kernel": (8, 8)}
STATES = {"vocab_size": 256, "hidden_size": 64, "num_hidden_layers": 2}

TOKENS = torch.arange(3, 19)[None]
WORDS = {"input_ids": TOKENS}
PAIRS = {**WORDS, "decoder_input_ids": TOKENS}
IMAGE = {"pixel_values": torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)}
SOUND = {"input_values": torch.linspace(0, 99, 800).sin()[None]}
SPEECH = {"input_features": torch.linspace(0, 99, 8 * 32).sin().view(1, 8, 32)}

# The class that loads each, its settings, and its input.
FAMILIES = {
    **dict.fromkeys(
        ("llama", "mistral", "qwen3", "gemma2", "phi3"), (AutoModelForCausalLM, DECODER, WORDS)
    ),
    "qwen2": (AutoModelForCausalLM, {**DECODER, "tie_word_embeddings": True}, WORDS),
    "gpt_neox": (AutoModelForCausalLM, TEXT, WORDS),
    "gpt2": (
        AutoModelForCausalLM,
        {"vocab_size": 256, "n_embd": 64, "n_layer": 2, "n_head": 4},
        WORDS,
    ),
    "bert": (transformers.AutoModelForMaskedLM, TEXT, WORDS),
    "mixtral": (AutoModelForCausalLM, {**DECODER, "num_local_experts": 4}, WORDS),
    "qwen2_moe": (AutoModelForCausalLM, {**EXPERTS, "shared_expert_intermediate_size": 32}, WORDS),
    "qwen3_moe": (AutoModelForCausalLM, EXPERTS, WORDS),
    "t5": (
        transformers.AutoModelForSeq2SeqLM,
        {"vocab_size": 256, "d_model": 64, "d_ff": 64, "d_kv": 16, "num_layers": 2, "num_heads": 4},
        PAIRS,
    ),
    "bart": (transformers.AutoModelForSeq2SeqLM, BOTH_HALVES, PAIRS),
    "vit": (AutoModel, {**ENCODER, "image_size": 32, "patch_size": 8}, IMAGE),
    "resnet": (AutoModel, {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, IMAGE),
    "convnext": (AutoModel, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, IMAGE),
    "wav2vec2": (AutoModel, WAVES, SOUND),
    "hubert": (AutoModel, WAVES, SOUND),
    "whisper": (
        transformers.AutoModelForSpeechSeq2Seq,
        {**BOTH_HALVES, "num_mel_bins": 8, "max_source_positions": 16},
        {**SPEECH, "decoder_input_ids": TOKENS},
    ),
    "mamba": (AutoModelForCausalLM, STATES, WORDS),
    "rwkv": (AutoModelForCausalLM, STATES, WORDS),
}


class Folders(unittest.TestCase):
    def setUp(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.enterContext(torch.no_grad())
        torch.manual_seed(6)
        # A file in RAM is no backup, so these go beside the build.
        scratch = tempfile.TemporaryDirectory(dir=os.environ["BERTH_BUILD"])
        self.folder, self.pool = Path(self.enterContext(scratch)), berth.Pool()

    def make(self, family, *, shard="1GB", **more):
        auto, settings, _ = FAMILIES[family]
        model = auto.from_config(AutoConfig.for_model(family, **settings | more))
        model.save_pretrained(self.folder, max_shard_size=shard)
        return model.eval()

    def assert_same_after_sleeps(self, plain, adopted, inputs):
        """The first forward learns the order of the weights, and the second overlaps."""
        self.assertIs(type(plain), type(adopted))
        self.assertIn(adopted, self.pool)
        expected = plain(**inputs)[0]
        for _ in range(2):
            self.pool.evict()
            self.assertEqual(0, self.pool.stats().held_bytes)
            torch.testing.assert_close(adopted(**inputs)[0], expected, rtol=0, atol=0)


class Families(Folders):
    def test_each_family_gives_the_plain_models_output(self):
        for family, (auto, _, inputs) in FAMILIES.items():
            with self.subTest(family):
                self.setUp()
                self.make(family)
                plain, adopted = (
                    auto.from_pretrained(self.folder),
                    self.pool.from_pretrained(auto, self.folder),
                )
                self.assert_same_after_sleeps(plain, adopted, inputs)


class Options(Folders):
    def load_both(self, **options):
        plain = AutoModelForCausalLM.from_pretrained(self.folder, **options)
        return plain, self.pool.from_pretrained(AutoModelForCausalLM, self.folder, **options)

    def test_the_first_sleep_of_a_sharded_dense_model_writes_next_to_nothing(self):
        self.make("qwen2", shard="3MB", vocab_size=8192, hidden_size=256, intermediate_size=1024)
        plain, adopted = self.load_both()
        self.assertIs(adopted.lm_head.weight, adopted.model.embed_tokens.weight)
        self.assert_same_after_sleeps(plain, adopted, WORDS)
        info = self.pool.evict_info()
        self.assertTrue(info.file_bytes > 12 * MiB and info.written_bytes < MiB, info)

    def test_another_dtype_and_the_generation_config_are_kept(self):
        self.make("llama")
        transformers.GenerationConfig(max_new_tokens=5, pad_token_id=0).save_pretrained(self.folder)
        plain, adopted = self.load_both(dtype=torch.bfloat16, device_map="cpu")
        self.assert_same_after_sleeps(plain, adopted, WORDS)
        self.pool.evict()
        tokens = adopted.generate(TOKENS)
        self.assertEqual((21, plain.generate(TOKENS).tolist()), (tokens.numel(), tokens.tolist()))
        self.assertRaisesRegex(
            berth.Error, "device_map", self.pool.from_pretrained, 0, device_map=1
        )

    def test_a_weight_that_the_library_changes_in_place_is_not_taken_from_the_file(self):
        class Patching:
            @staticmethod
            def from_pretrained(folder):
                model = AutoModelForCausalLM.from_pretrained(folder)
                model.lm_head.weight[200] += 1
                return model

        self.make("llama")
        adopted = self.pool.from_pretrained(Patching, self.folder)
        self.assert_same_after_sleeps(Patching.from_pretrained(self.folder), adopted, WORDS)

    def test_a_sleeping_model_is_saved_and_takes_new_fused_weights_in_place(self):
        self.make("mixtral")
        plain, adopted = self.load_both()
        self.pool.set_evict_options(auto=True)
        self.pool.evict()
        adopted.save_pretrained(self.folder / "copy")
        saved = AutoModelForCausalLM.from_pretrained(self.folder / "copy")
        torch.testing.assert_close(saved.state_dict(), plain.state_dict(), rtol=0, atol=0)
        self.folder /= "next"
        newer = self.make("mixtral")
        self.pool.evict("discard")
        self.pool.load(self.folder, into=adopted)
        self.assert_same_after_sleeps(newer, adopted, WORDS)

    def test_peft_goes_on_top_and_its_merge_survives_a_sleep(self):
        lora = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        peft.get_peft_model(self.make("llama"), lora).save_pretrained(self.folder / "lora")
        bases = self.load_both()
        self.pool.evict()
        plain, adopted = (peft.PeftModel.from_pretrained(b, self.folder / "lora") for b in bases)
        self.pool.restore()
        self.pool.evict()
        self.assert_same_after_sleeps(plain, adopted, WORDS)
        self.pool.evict()
        self.assert_same_after_sleeps(plain.merge_and_unload(), adopted.merge_and_unload(), WORDS)

    def test_a_transformer_compiles_to_one_graph(self):
        self.make("llama", num_hidden_layers=1)
        (plain, adopted), graphs = self.load_both(), []
        fast = torch.compile(adopted, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
        for _ in range(2):
            torch.testing.assert_close(fast(TOKENS).logits, plain(TOKENS).logits)
            self.pool.evict()
        self.assertEqual(1, len(graphs))


class Pipelines(Folders):
    def test_a_pipeline_of_diffusers_gives_the_same_image(self):
        import diffusers

        diffusers.utils.logging.disable_progress_bar()
        blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
        blocks["up_block_types"] = ("AttnUpBlock2D", "UpBlock2D")
        unet = diffusers.UNet2DModel(8, block_out_channels=(32, 32), layers_per_block=1, **blocks)
        parts = {"vqvae": diffusers.VQModel(block_out_channels=(32,)), "unet": unet}
        diffusers.LDMPipeline(**parts, scheduler=diffusers.DDIMScheduler()).save_pretrained(
            self.folder
        )
        plain = diffusers.DiffusionPipeline.from_pretrained(self.folder)
        # BLAS rounds otherwise for weights that are not aligned, as those in a mapped file are.
        for weight in (*plain.unet.parameters(), *plain.vqvae.parameters()):
            weight.data = weight.clone()
        adopted, images = self.pool.from_pretrained(diffusers.DiffusionPipeline, self.folder), []
        for pipeline in (plain, adopted, adopted):
            self.pool.evict()
            pipeline.set_progress_bar_config(disable=True)
            result = pipeline(
                generator=torch.manual_seed(1), num_inference_steps=2, output_type="np"
            )
            images.append(result.images.tolist())
        self.assertTrue(adopted.unet in self.pool and adopted.vqvae in self.pool)
        self.assertTrue(images[0] == images[1] == images[2])
        self.assertEqual(0, self.pool.evict_info().written_bytes)
