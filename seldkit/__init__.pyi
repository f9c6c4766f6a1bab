from .audio.reading import open_audio as open_audio
from .augmentation.batches import Augmenter as Augmenter
from .commands.augment import augment as augment
from .commands.check import check as check
from .commands.convert import convert as convert
from .commands.plot import plot as plot
from .commands.predict import predict as predict
from .commands.rotate import rotate as rotate
from .commands.score import score as score
from .commands.slice_audio import slice_audio as slice_audio
from .commands.synth import synth as synth
from .commands.train import train as train
from .errors import SeldError as SeldError
from .labels.labels import Labels as Labels
from .labels.reading import read_labels as read_labels
from .labels.writing import write_labels as write_labels
from .models.adpit import adpit_loss as adpit_loss
from .models.front_ends.maps import Features as Features
from .prediction.accdoa import decode as decode
from .prediction.predictor import Predictor as Predictor
from .scoring.scores import Scores as Scores
from .training.dataset import Dataset as Dataset

__version__: str
