from . import cluster as cluster
from . import garden as garden
from . import legacy as legacy
from .batching.buckets import Bucket as Bucket
from .errors import DataError as DataError
from .frameworks.backup import BackupAndResume as BackupAndResume
from .frameworks.input_timer import InputTimer as InputTimer
from .frameworks.loader import Loader as Loader
from .input_fn import InputFn as InputFn
from .modes import Mode as Mode
from .parsing.decoder import Decoded as Decoded
from .parsing.parser import Parser as Parser
from .parsing.parser import make_parser as make_parser
from .parsing.parser import register_parser as register_parser
from .prepare.writing import write as write
from .saving.loading import load as load
from .saving.writing import save as save
from .service import Service as Service
from .sources.arrays import Arrays as Arrays
from .sources.converted import Converted as Converted
from .sources.images import Images as Images
from .sources.indexable import Indexable as Indexable
from .sources.mix import Mix as Mix
from .sources.stream import Stream as Stream
from .sources.tfds import Tfds as Tfds
from .sources.tfrecords import TFRecords as TFRecords

__version__: str
