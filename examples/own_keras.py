"""A Keras scheme, trained through the link. own.toml says how to run it."""

import keras
from keras import layers

from semlink.phy import LinkLayer, equalise, pair, unit_power, unpair
from semlink.testbed import load_split, open_link

keras.utils.set_random_seed(0)
encoder = keras.Sequential([layers.Rescaling(1 / 255, -0.3), layers.Flatten(), layers.Dense(256)])
decoder = keras.Sequential([layers.Dense(128, "tanh"), layers.Dense(10, "softmax")])


class Mine:
    def encode(self, images, k):
        return unit_power(pair(encoder(images)))

    def decode(self, reception):
        return decoder(unpair(equalise(reception)[0]))


data = load_split("fashion-mnist-sample", "test")
images, labels = data.images[1000:].transpose(0, 2, 3, 1), data.labels[1000:]  # not the run's
link = layers.Lambda(LinkLayer(open_link(channel="rayleigh"), snr_db=5))
model = keras.Sequential([encoder, link, decoder])
model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", jit_compile=False)
model.fit(images, labels, batch_size=64, epochs=20, verbose=0)
