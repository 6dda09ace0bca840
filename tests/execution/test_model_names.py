"""Which models a declared name stands for."""

import pytest

from trysquare.execution.outcome import names


@pytest.mark.parametrize(
    ("declared", "answers", "matches"),
    [
        ("gpt-5", "gpt-5-nano", False),
        ("gpt-5", "gpt-5-mini-2025-08-07", False),
        ("gpt-5", "gpt-5.1", False),
        ("gpt-4", "gpt-4o", False),
        ("o3", "o3-pro", False),
        ("claude-sonnet-4", "claude-sonnet-4-5-20250929", False),
        ("gemini-2.5-flash", "gemini-2.5-flash-lite", False),
        ("deepseek-r1", "deepseek-r1-distill-qwen-7b", False),
        ("qwen3-4b", "qwen3-14b", False),
        ("llama-3", "llama-3b", False),
        ("gpt-oss-20", "gpt-oss-120b", False),
        ("gpt-oss-120", "openai/gpt-oss-120b", True),
        ("gpt-5", "gpt-5-2025-08-07", True),
        ("openai/gpt-5", "GPT-5", True),
        ("gpt-4", "gpt-4-0613", True),
        ("sonnet", "claude-sonnet-4-6", True),
        ("sonnet-4.5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("claude-opus-4-1", "claude-opus-4-1@20250805", True),
        ("gemini-2.5-pro", "models/gemini-2.5-pro-preview-05-06", True),
        ("claude-3-5-sonnet-latest", "claude-3-5-sonnet-20241022", True),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", True),
        ("claude-sonnet-4-0", "claude-sonnet-4-5-20250929", False),
        ("sonnet[1m]", "claude-sonnet-4-6", True),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", True),
        ("qwen/qwen3-coder:free", "qwen/qwen3-coder", True),
        ("gpt-5-latest", "gpt-5-nano", False),
        ("anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-sonnet-20260217", True),
        ("anthropic/claude-opus-4:floor", "anthropic/claude-4-opus-20250522", True),
        ("sonnet-4.6", "anthropic/claude-4.6-sonnet-20260217", True),
        ("claude-3-5-haiku", "claude-haiku-3.5", True),
        ("anthropic/claude-sonnet-4", "anthropic/claude-4.6-sonnet-20260217", False),
        ("anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-opus-20260205", False),
        ("anthropic/claude-sonnet-4.6", "anthropic/claude-6.4-sonnet", False),
        ("gpt-5", "gpt-5-oss-20b", False),
        ("gpt5", "gpt-5-oss-20b", False),
        ("o3", "o3-mini-8b", False),
        ("llama-3", "llama-3.1-8b", False),
        ("qwen3", "qwen3.5-9b", False),
        ("qwen-7b", "deepseek-r1-distill-qwen-7b", False),
        ("qwen3", "qwen3:0.6b", True),
        ("llama-3.1", "llama-3.1-instruct-8b", True),
        ("qwen/qwen3-coder", "qwen/qwen3-coder-480b-a35b-07-25", True),
        ("qwen3", "qwen3-coder:30b", True),
        ("llama-3.1-8b", "Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf", True),
    ],
)
def test_a_full_name_matches_its_snapshots_and_a_family_its_members(declared, answers, matches):
    assert names(declared, answers) is matches
