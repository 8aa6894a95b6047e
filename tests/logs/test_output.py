from stepwatch.logs.output import OutputReader


def test_a_row_comes_as_soon_as_its_line_has_ended():
    reader = OutputReader()
    pieces = [b"Loading\n{'loss': 1", b".5}\n", b'{"step": 7, "loss": 0.5}', b""]
    assert [[row[:2] for row in reader.feed(piece)] for piece in pieces] == [
        [],
        [(1, {"loss": 1.5})],
        [],
        [(7, {"loss": 0.5})],
    ]


def test_output_that_is_no_text_gives_no_rows():
    reader = OutputReader()
    assert [reader.feed(piece) for piece in (b"PK\x03\x04\xff", b"{'loss': 1}\n", b"")] == [[], [], []]
