"""One decoding step over a paged KV cache. A freed page's entry in the page table was left in use."""

import torch
import triton
import triton.language as tl


@triton.jit
def attend(queries, keys, values, page_table, lengths, out, PAGES: tl.constexpr, PAGE: tl.constexpr, DIM: tl.constexpr):
    sequence = tl.program_id(0)
    dims = tl.arange(0, DIM)
    slots = tl.arange(0, PAGE)
    query = tl.load(queries + sequence * DIM + dims)
    length = tl.load(lengths + sequence)
    total = tl.zeros((DIM,), tl.float32)
    weight = 0.0
    for step in range(tl.cdiv(length, PAGE)):
        page = tl.load(page_table + sequence * PAGES + step).to(tl.int64)
        offsets = (page * PAGE + slots[:, None]) * DIM + dims[None, :]
        key = tl.load(keys + offsets)
        scores = tl.where(step * PAGE + slots < length, tl.exp(tl.sum(key * query, 1)), 0.0)
        total += tl.sum(scores[:, None] * tl.load(values + offsets), 0)
        weight += tl.sum(scores)
    tl.store(out + sequence * DIM + dims, total / weight)


FREE = 2**31 - 1
sequences, pages, page, dim = 12, 8, 16, 64
keys = torch.full((128, page, dim), 0.25, device="cuda")
values = torch.full((128, page, dim), 0.5, device="cuda")
lengths = torch.tensor([40, 17, 96, 64, 5, 120, 33, 81, 50, 16, 100, 72], dtype=torch.int32)
page_table = torch.arange(sequences * pages, dtype=torch.int32).reshape(sequences, pages)
page_table[torch.arange(pages) * page >= lengths[:, None]] = FREE
lengths[3] += 1  # a new token, which starts a page that was never assigned
queries = torch.full((sequences, dim), 0.125, device="cuda")
out = torch.empty_like(queries)
attend[(sequences,)](queries, keys, values, page_table.cuda(), lengths.cuda(), out, PAGES=pages, PAGE=page, DIM=dim)
torch.cuda.synchronize()
