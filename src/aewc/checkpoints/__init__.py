"""Reading and writing model files. Importing this package loads neither torch nor transformers.

To add a                 edit
container (say, GGUF)    `pickle_files.container_of`, to return a new `tensor_files.TensorFile`
checkpoint layout        `opening.open_checkpoint`, to return a new `Checkpoint`
scheme of tensor names   `naming` for text encoders, `image_names` for image models and VAEs
adapter key form         `lora_keys`, and `lora_scales` if its loader scales the factors otherwise
adapter method           `adapter_methods.METHODS`
encoder architecture     `architectures.ARCHITECTURES`
pipeline family          the tables in `pipelines`
"""

from aewc.checkpoints.opening import Checkpoint, open_checkpoint
from aewc.checkpoints.pipelines import ReadoutSpec
from aewc.checkpoints.stored import StoredEncoder

__all__ = ["Checkpoint", "ReadoutSpec", "StoredEncoder", "open_checkpoint"]
