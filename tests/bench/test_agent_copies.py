import json

from benchmarks.planner import copies

FILE = "".join(f"def area_{size}():\n    return {size} * {size + 7}\n\n" for size in range(20))


def test_a_file_that_is_written_again_gains_only_where_its_format_changes(tmp_path):
    call = {"type": "toolCall", "name": "write", "arguments": {"content": FILE}}
    messages = [
        {"role": "user", "content": "Write it again"},
        {"role": "toolResult", "toolName": "read", "content": [{"type": "text", "text": FILE}]},
        {"role": "assistant", "content": [call]},
    ]
    entries = [{"type": "session"}, *({"type": "message", "message": one} for one in messages)]
    (path := tmp_path / "pi.jsonl").write_text("\n".join(map(json.dumps, entries)))
    column = copies.HEADING.index("Cheap rows")
    unchanged, *changed = (float(row[column].rstrip("x")) for row in copies.rows([path]))
    assert len(changed) == 3
    assert 0.97 < unchanged < 1.03 < 1.2 < min(changed)
