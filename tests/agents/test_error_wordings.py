"""Providers word the same cause in many ways, and use the same words for other causes."""

import pytest

from trysquare.agents.transcript import Cause, fault_in

WORDINGS = {
    Cause.QUOTA: [
        "403 Key limit exceeded (total limit)",
        "429 You have exceeded your premium request allowance",
        "429 You have exhausted your capacity on this model. Your quota will reset after 4h12m",
        "Session limit reached, resets 8pm",
        '{"error":{"code":402,"message":"Payment required","status":"FAILED_PRECONDITION"}}',
        '{"error":{"code":429,"message":"Your prepayment credits are depleted.","status":"RESOURCE_EXHAUSTED"}}',
        "Error code: 402 - {'error': {'message': 'Top up'}}",
        "429 Quota exceeded for requests per day. Please retry in 23.4s.",
    ],
    Cause.TOO_LARGE: [
        "429 Request too large for gpt-4o in organization org-a on tokens per min (TPM): Limit 30000, Requested 45000.",
        "413 Request too large for model on tokens per minute (TPM)",
        "429 Rate limit reached on tokens per min (TPM): Limit 6000, Used 0, Requested 7200. Try again in 12s.",
        "429 Quota exceeded for metric: generate_content_free_tier_requests, limit: 0. Please retry in 23.4s.",
    ],
    Cause.RATE_LIMIT: [
        "429 Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.",
        '{"error":{"code":429,"message":"Resource has been exhausted","status":"RESOURCE_EXHAUSTED"}}',
        "429 You exceeded your current quota. Please retry in 23.4s.",
        "429 You have reached your concurrency limit",
        "429 You have hit your request rate limit",
    ],
    Cause.OUTAGE: [
        "500 context deadline exceeded",
        "500 The filter is down: content_filter_error",
        "502 The content_filter service is unavailable",
        "503 Too many tokens in flight",
        '{"error":{"code":503,"message":"Too many tokens in flight","status":"UNAVAILABLE"}}',
        '{"error":{"code":500,"message":"Upstream failed","details":[{"code":404}]}}',
        '500 {"error":{"code":402,"message":"Upstream failed"}}',
        "Provider stopped with: MALFORMED_RESPONSE",
    ],
    Cause.NO_ACCESS: [
        '{"error":{"code":404,"message":"models/gemini-9 is not found for API version v1beta"}}',
        r'{"error":{"message":"{\n  \"error\": {\n    \"code\": 404\n  }\n}","code":404,"status":"Not Found"}}',
        'got status: PERMISSION_DENIED. {"error":{"code":403,"message":"No."}}',
        '{"error":{"code":400,"message":"User location is not supported for the API use."}}',
    ],
    Cause.OVERFLOW: [
        "400 input length and `max_tokens` exceed context limit: 198000 + 32000 > 200000",
        "400 Input tokens exceed the configured limit of 272000 tokens",
        "400 too many total text bytes: 9000001 > 9000000",
        "500 Context size has been exceeded.",
        "The model is loaded with context length of only 4096 tokens",
    ],
    Cause.REFUSAL: [
        "400 Output blocked by content filtering policy",
        "400 Content Exists Risk",
        "400 data_inspection_failed",
        "403 The model requires moderation and your input was flagged",
        "Google prompt blocked: PROHIBITED_CONTENT",
    ],
    Cause.KEY: [
        "400 API key not valid. Please pass a valid API key.",
        "OAuth token has expired",
        "403 The security token included in the request is expired",
    ],
}


@pytest.mark.parametrize(
    ("cause", "error"), [(cause, each) for cause in WORDINGS for each in WORDINGS[cause]]
)
def test_an_error_with_no_code_is_known_by_its_words(cause, error):
    assert fault_in(error).cause is cause
