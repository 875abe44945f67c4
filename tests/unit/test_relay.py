"""A layer is uploaded while it is read."""

from unittest.mock import Mock

import pytest

from vllm_images.errors import Unreachable
from vllm_images.oci.image import Blob
from vllm_images.oci.relay import Relay


@pytest.mark.parametrize("failing", ["has_blob", "put_blob"])
def test_a_dead_destination_is_waited_for_once_and_not_for_each_layer(failing):
    source, destination = Mock(chunks=lambda *_: iter([b"x"])), Mock()
    destination.has_blob.return_value = False
    getattr(destination, failing).side_effect = Unreachable("gave up")
    relay = Relay(source, destination)
    assert [list(relay.chunks(Blob.of("", b"x"))) for _ in range(3)] == [[b"x"]] * 3
    assert getattr(destination, failing).call_count == 1
