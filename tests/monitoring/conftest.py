import pytest

from tests.models import write_colour_model
from tests.monitoring.brokers import Mosquitto
from tests.monitoring.cameras import cage_pictures, write_clip
from tests.monitoring.farms import Farm


@pytest.fixture
def broker(tmp_path):
    """A Mosquitto that is not yet started."""
    broker = Mosquitto(tmp_path / "broker")
    yield broker
    broker.close()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """One second in which two red squares and a green one sway."""
    return write_clip(tmp_path_factory.mktemp("clips") / "cage.ts", cage_pictures())


@pytest.fixture
def farm(tmp_path, model):
    farm = Farm(tmp_path, model)
    yield farm
    farm.kill()
