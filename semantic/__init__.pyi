from .bpg.scheme import Bpg as Bpg
from .bpg.scheme import PictureCoder as PictureCoder
from .card import Model as Model
from .card import open_model as open_model
from .scgir.scheme import ScGir as ScGir
from .scheme import Decoded as Decoded
from .scheme import Scheme as Scheme
from .settings import Pair as Pair
