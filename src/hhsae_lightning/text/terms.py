"""Which words, pairs of words and symbols a model keeps, and which texts hold them.

A text holds a term where `text LIKE '%term%'` is true once `fold_case` has been through both.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from scipy import sparse

from hhsae_lightning.data.people import FEWEST_PEOPLE
from hhsae_lightning.reading.cells import as_text, exact_text, level_key

FEWEST_ROWS = 10  # share each term that a model stores
COMMON, TELLING = 400, 200  # the most terms that are kept for being common, and for their link to the label
CHANCE = 0.05  # that any term is kept for its link to a label that has nothing to do with the text
SHORT = 3  # letters. A longer word means much the same inside another, as "stole" does in "stolen".
COUNTED_ROWS, COUNTED_CHARACTERS = 20_000, 3000
# Thai, Lao, Myanmar, Khmer, kana and Chinese characters
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
SYLLABLES = "\u3400-\u9fff\uac00-\ud7a3"  # Chinese and Korean, in which one character may be a word, or a word's stem
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # accents and vowels that \w leaves out
TOKEN = re.compile(
    rf"(?P<run>[{UNSPACED}{SYLLABLES}]+)|(?P<word>(?:[^\W_{UNSPACED}{SYLLABLES}]|[{MARKS}])+)"
    r"""|[\U0001f1e6-\U0001f1ff]{2}|[^\w\s%\\.,'"\ufffd]"""  # a country's flag, or a sign that a rule can show
)
PLAIN = re.compile(r"%[^%_\s]+( [^%_\s]+)*%")
PIECE = rf"[^\s,;:<>(){UNSPACED}{SYLLABLES}]+"
STREETS = (
    r"\d+\w?,? (\S+ ){1,2}((?i:street|st|road|rd|avenue|ave|lane|boulevard|blvd)|Drive|Way|Place|Court|Close|Square)\b",
    r"\d+,? (?i:rue|avenue|boulevard)( \S+){1,3}",
    r"((Calle|Avenida|Rua|Via|ул\.|улица)( \pL+){1,3}|[\pL-]+ ?(?i:straße|strasse|str\.|straat|gasse)),? \d+",
)
ADDRESSES = (
    rf"{PIECE}@{PIECE}\.{PIECE}",
    rf"(://|www\.){PIECE}",
    r"(\b[A-Z]{2}\d\d [A-Z]{4} )?[\w+(]*\pN([\pZ\p{Pd}.()/]{0,2}\pN){6,}\w*",  # a phone, card or account number
    rf"({'|'.join(STREETS)})(,( [\p{{Lu}}\d][\pL\d]+){{1,3}})*",  # with the town and the postcode
)


def fold_case(texts: pa.Array, caseless: bool = True) -> pa.Array:
    """Each letter as one small letter. This is the package's definition of letter case, which the exports spell out.

    By way of the capitals, Turkish's dotless i joins i, and Greek's final sigma joins the other one.
    A stored model that is not `caseless` keeps those apart.
    """
    return pc.utf8_lower(pc.utf8_upper(texts) if caseless else texts)


def caseless_key(level: object) -> str:
    """`level_key`, with the letters that `fold_case` joins beyond Unicode's own folding: the Turkish i's."""
    return level_key(level).replace("i\u0307", "i").replace("ı", "i")


def texts_of(column: pd.Series) -> pa.Array:
    """Each cell as it is written, and null at a gap."""
    return pc.if_else(as_text(column).is_null(), None, exact_text(column).cast(pa.large_string()))


def terms_in(text: str) -> Iterator[str]:
    """Words, pairs with one space between them, #tags, emoji and other signs. With no spaces, runs of up to three."""
    last = None
    for token in TOKEN.finditer(text):
        word, start = token[0], token.start()
        if token["run"]:
            yield from re.findall(f"[{SYLLABLES}]", word)
            yield from (word[at : at + size] for size in (2, 3) for at in range(len(word) - size + 1))
        elif token["word"] and len(word) <= 30:
            yield word
            if start and text[start - 1] in "#@$":
                yield text[start - 1] + word
            # "vitamin d" says more than its words do, and "a fee" or "so i" does not.
            if last and text[last.end() : start] == " " and word not in ("a", "i"):
                yield f"{last[0]} {word}"
            last = token if len(word) > 1 else None
        elif unicodedata.category(word[0])[0] in "SP":
            yield word


def mostly_inside_others(terms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which `terms` are short words that ILIKE would mostly find in longer ones, as "one" in "phone" and "money"."""
    is_word = np.array([bool((token := TOKEN.fullmatch(term)) and token["word"]) for term in terms])
    words, inside = pa.array(terms[is_word], pa.string()), np.zeros(len(terms), bool)
    for place in np.flatnonzero(is_word):
        if len(terms[place]) <= SHORT:
            inside[place] = counts[is_word] @ np.asarray(pc.match_substring(words, terms[place])) > 2 * counts[place]
    return inside


def as_spelled(terms: set[str], texts: pa.Array) -> list[str]:
    """Each folded term as the `texts` mostly spell it in small letters, since that is how a rule should show it."""
    lowered, folded = ("\n".join(fold_case(texts, caseless).to_pylist()) for caseless in (False, True))
    found = (islice(re.finditer(re.escape(term), folded), 100) for term in terms)
    return [mode(lowered[match.start() : match.end()] for match in matches) for matches in found]


def choose_terms(texts: pa.Array, y: np.ndarray, people: np.ndarray, share: float = 1.0) -> list[str]:
    """The commonest words of the training `texts`, and the terms that go with the label `y` beyond doubt.

    A laxer test would pick terms that fit the label by chance, and the later stages would take them for a signal.
    Several `people` share each term, and none comes from an address. `share` is this column's part of the limits.
    """
    order = np.random.default_rng(0).permutation(np.flatnonzero(texts.is_valid()))
    rows = np.r_[order[y[order] == 1][: COUNTED_ROWS // 2], order[y[order] == 0]][:COUNTED_ROWS]
    counted = pc.utf8_slice_codeunits(texts.take(rows), 0, COUNTED_CHARACTERS)
    for address in ADDRESSES:
        counted = pc.replace_substring_regex(counted, address, "\n")
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    counter = CountVectorizer(analyzer=terms_in, binary=True, min_df=FEWEST_ROWS)
    try:
        held = counter.fit_transform(fold_case(counted).to_pylist())
    except ValueError:  # no term is that common
        return []
    terms, counts, hits = counter.get_feature_names_out(), held.getnnz(0), held[y[rows] == 1].getnnz(0)
    by_person = sparse.csr_matrix((np.ones(len(rows)), (people[rows], np.arange(len(rows))))) @ held
    kept = (by_person.getnnz(0) >= FEWEST_PEOPLE) & ~mostly_inside_others(terms, counts)
    terms, counts, hits = terms[kept], counts[kept], hits[kept]
    null = scipy.stats.binom(counts, y[rows].mean())
    chances = 2 * np.minimum(null.sf(hits - 1), null.cdf(hits))
    # Pairs, punctuation and single characters would crowd out the words. An emoji counts as a word.
    by_count = terms[np.argsort(-counts, kind="stable")]
    words = [term for term in by_count if " " not in term and (len(term) > 1 or unicodedata.category(term) == "So")]
    telling = np.argsort(chances, kind="stable")[: min((chances * len(terms) < CHANCE).sum(), int(share * TELLING))]
    chosen = as_spelled({*words[: int(share * COMMON)], *terms[telling]}, counted)
    return sorted(chosen, key=lambda term: (" " in term, -len(term), term))


def matching(texts: pa.Array, patterns: Sequence[str], caseless: bool = True) -> np.ndarray:
    """Where `text ILIKE pattern` -> (texts, patterns), and False at a gap.

    A word can only lie within one of a text's pieces between spaces, and there are few distinct pieces to search.
    """
    folded = fold_case(texts.fill_null(""), caseless)
    split = pc.utf8_split_whitespace(folded)
    pieces = split.flatten().dictionary_encode()
    has_piece = sparse.csc_matrix(
        (np.ones(len(pieces), bool), (pc.list_parent_indices(split).to_numpy(), pieces.indices.to_numpy())),
        (len(texts), len(pieces.dictionary)),
    )
    starts, holders = has_piece.indptr, has_piece.indices

    @cache
    def with_word(word: str) -> np.ndarray:
        rows = np.zeros(len(texts), bool)
        for piece in pc.indices_nonzero(pc.match_substring(pieces.dictionary, word)).to_pylist():
            rows[holders[starts[piece] : starts[piece + 1]]] = True
        return rows

    found, recorded = np.zeros((len(texts), len(patterns)), bool, order="F"), np.asarray(texts.is_valid())
    for place, pattern in enumerate(fold_case(pa.array(patterns, pa.string()), caseless).to_pylist()):
        words = pattern[1:-1].split() if PLAIN.fullmatch(pattern) else []
        rows = np.all([recorded, *map(with_word, words)], axis=0)
        if len(words) != 1 and rows.any():
            rows[rows] = pc.match_like(folded.filter(rows), pattern).to_numpy(zero_copy_only=False)
        found[:, place] = rows
    return found
