// Which way a text is written. A browser goes by the first letter, and so turns an Arabic sentence around if it begins with an English word.

const SAMPLE_CHARS = 400;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/**
 * The direction of most of the first words, or of the very first in a tie.
 * @param {Iterable<string>} pieces
 */
export function direction(pieces) {
  let sample = "";
  for (const piece of pieces) {
    sample += ` ${piece.slice(0, SAMPLE_CHARS)}`;
    if (sample.length >= SAMPLE_CHARS) break;
  }
  if (!RIGHT_TO_LEFT.test(sample)) return "ltr";
  const votes = sample.split(/\s/).filter((word) => /\p{L}/u.test(word)).map((word) => (RIGHT_TO_LEFT.test(word) ? 1 : -1));
  return (votes.reduce((sum, vote) => sum + vote, 0) || votes[0]) > 0 ? "rtl" : "ltr";
}
