"""Five real PyTorch jobs on random weights: those that bench/traces were recorded from.

Each builds its model and returns one pass over its steps, which gives a number to compare.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from peft import LoraConfig, get_peft_model
from transformers import (
    BertConfig,
    BertModel,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
)

Pass = Callable[[], float]


def train_language_model(model: Any, shapes: list[tuple[int, int]], words: int) -> Pass:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5)
    model.train()

    def run() -> float:
        for shape in shapes:
            tokens = torch.randint(words, shape, device="cuda")
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return float(loss.item())

    return run


def llama() -> Any:
    config = LlamaConfig(
        vocab_size=32000,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=8,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config).bfloat16()


def gpt2_fixed(batch: int) -> Pass:
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config())
    return train_language_model(model, [(batch, 1024)] * 20, 50257)


def llama_lora_varlen(batch: int) -> Pass:
    model = llama()
    model.gradient_checkpointing_enable()
    model.enable_input_require_grads()
    model = get_peft_model(model, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    lengths = [min(2048, int(random.lognormvariate(6.5, 0.5))) for _ in range(50)]
    return train_language_model(model, [(batch, length) for length in lengths], 32000)


def llama_generate(batch: int) -> Pass:
    model = llama().eval()
    shapes = [
        (random.choice([1, 2, 3, 4]) * batch // 4, random.randint(200, 1500)) for _ in range(6)
    ]

    def run() -> float:
        for shape in shapes:
            prompt = torch.randint(32000, shape, device="cuda")
            answer = model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=40,
                min_new_tokens=40,
                do_sample=False,
                pad_token_id=0,
            )
        return float(answer.sum().item())

    return run


def resnet_multiscale(batch: int) -> Pass:
    model = torchvision.models.resnet50().cuda()
    sizes = [random.choice(range(128, 321, 32)) for _ in range(40)]
    loader = torch.cuda.Stream()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    resize = torch.nn.functional.interpolate

    def run() -> float:
        for size in sizes:
            with torch.cuda.stream(loader):
                images = resize(torch.randn(batch, 3, 320, 320, device="cuda"), size=size)
            torch.cuda.current_stream().wait_stream(loader)
            images.record_stream(torch.cuda.current_stream())
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(images).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return float(loss.item())

    return run


def bert_four_streams(batch: int) -> Pass:
    with torch.device("cuda"):
        model = BertModel(BertConfig()).half().eval()
    streams = [torch.cuda.Stream() for _ in range(4)]
    shapes = [(random.randint(1, batch), random.randint(16, 512)) for _ in range(240)]

    def run() -> float:
        torch.cuda.synchronize()
        for step, shape in enumerate(shapes):
            with torch.cuda.stream(streams[step % 4]), torch.no_grad():
                pooled = model(torch.randint(30000, shape, device="cuda")).pooler_output
        torch.cuda.synchronize()
        return float(pooled.float().sum().item())

    return run


def build(name: str, batch: int) -> Pass:
    random.seed(1)
    if name != "resnet_multiscale":
        random.getrandbits(32)  # Importing transformers drew this when the traces were recorded.
    torch.manual_seed(1)
    job: Callable[[int], Pass] = globals()[name]
    return job(batch)
