import numpy as np
import torch
from scipy.stats import chisquare
from torch import nn

from fedmore.more.cipher import Cipher
from site_agent.seal.layout import Layout
from tasks.angiography.synthetic import draw_angiogram
from tests.support.sealing import draft, seal_together

IMAGE = torch.from_numpy(draw_angiogram("RCA", np.random.default_rng(0))) / 255


LAYOUT = Layout.of(nn.Linear(256, 256, bias=False), 8)


def seal(key, weight, order=2):
    drafts = [draft(key, LAYOUT, {"weight": weight}, site, order=order) for site in "ab"]
    return seal_together(drafts)[0]


def best_linear_recovery(entries):
    """The share of the image's variance in the best mixture of a ciphertext's entries.

    It is fitted to the image itself, so no keyless linear attack can do better.
    """
    columns = (entries - entries.mean(0)) / entries.std(0)
    target = (IMAGE - IMAGE.mean()).double().flatten().numpy()
    residual = target - columns @ np.linalg.lstsq(columns, target)[0]
    return 1 - residual.var() / target.var()


def test_bare_more_gives_up_an_image_without_the_key_and_the_seal_does_not(key):
    bare = Cipher(key, 2).encrypt(IMAGE).matrices.flatten(2).permute(2, 0, 1).numpy()
    # All ciphertexts share eigenvectors, so any one of them gives the basis.
    widest = np.ptp(np.linalg.eigvals(bare[:100]).real, axis=1).argmax()
    basis = np.linalg.eig(bare[widest]).eigenvectors
    lanes = np.diagonal(np.linalg.inv(basis) @ bare @ basis, axis1=1, axis2=2)
    assert np.abs(lanes.T - IMAGE.flatten().numpy()).max(axis=1).min() < 1e-9
    assert best_linear_recovery(bare.reshape(-1, 4)) > 0.999

    assert best_linear_recovery(seal(key, IMAGE, order=1).words[:, None]) < 0.001


def test_the_mask_hides_even_what_order_one_would_leave_plain(key):
    # Without a mask, equal weights would give equal words.
    words = seal(key, torch.zeros(256, 256), order=1).words
    assert chisquare(np.bincount(words.view(np.uint8))).pvalue > 1e-9


def test_two_uploads_of_the_same_weights_share_no_mask(key):
    # At order 1 the difference is that of the masks alone.
    first, second = seal(key, IMAGE, order=1), seal(key, IMAGE, order=1)
    assert first.receipts != second.receipts
    assert chisquare(np.bincount((first.words - second.words).view(np.uint8))).pvalue > 1e-9
    assert len(np.intersect1d(first.words, second.words)) < 20


def test_a_receipt_says_nothing_by_its_length(key):
    assert len({len(seal(key, IMAGE * scale).receipts[0]) for scale in (0, 1e-6, 1, 8)}) == 1


def test_a_ticket_says_nothing_by_its_length(key):
    drafts = (draft(key, LAYOUT, {"weight": IMAGE}, "a", samples) for samples in (7, 123_456_789))
    assert len({len(each.attempt().ticket.content) for each in drafts}) == 1
