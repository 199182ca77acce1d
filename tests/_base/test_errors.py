from optrail._base.errors import summary


def test_a_long_message_is_cut_after_a_whole_word():
    assert summary(ValueError("first\nsecond")) == "ValueError: first"
    for padding in range(8):
        cut = summary(ValueError("x" * padding + " operator" * 50))
        assert cut.endswith(" operator ...") and len(cut) < 320
    assert summary(ValueError("x" * 400)) == f"ValueError: {'x' * 300} ..."
