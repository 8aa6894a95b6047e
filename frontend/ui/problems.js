// Puts the API's complaints about a request into the words of the form that made it.

/** @type {[RegExp, string][]} */
const REWORDINGS = [
  [/^(field|is) required$/i, "is needed"],
  [/^string should have at least 1 character$/i, "is needed"],
  [/^string should match pattern .*/is, "may hold only letters, digits, dots, dashes and underscores"],
  [/^(?:string|list|value) should have at most (\d+) (character|item)s?.*/i, "may have at most $1 $2s"],
  [/^expected `int`, got `float`$/i, "must be a whole number"],
  [/^expected `(?:int|float)` >= (\S+?)(\.0)?$/i, "must be at least $1"],
  [/^expected `(?:int|float)` > (\S+?)(\.0)?$/i, "must be more than $1"],
  [/^expected `(?:int|float)` <= (\S+?)(\.0)?$/i, "must be at most $1"],
  [/^expected `(?:int|float)` < (\S+?)(\.0)?$/i, "must be less than $1"],
  [/^expected `(int|float)`, got .*/i, "must be a number"],
  [/^expected `str` of length >= 1$/i, "is needed"],
  [/^expected `str` of length <= (\d+)$/i, "may have at most $1 characters"],
  [/^input should be (.*)/i, "must be $1"],
];

/**
 * The API says "field: problem". A field that the form shows gets its label, and the rest keep their paths.
 * @param {string} detail @param {ParentNode} form
 */
export function inWordsOf(detail, form) {
  return detail
    .split(/; (?=[\w.[\]]+: )/)
    .map((complaint) => {
      const [, paths, problem] = /^([\w.[\]]+(?:, \w+)*): (.*)$/s.exec(complaint) ?? [];
      if (!paths) return sentence(complaint);
      const labels = paths.split(", ").map((path) => labelOf(path, form));
      const [pattern, plain] = REWORDINGS.find(([pattern]) => pattern.test(problem)) ?? [];
      const said = pattern && plain ? problem.replace(pattern, plain) : problem;
      const subject = labels.join(", ");
      return `${subject}${/^(is|may|must) /.test(said) ? "" : ":"} ${said}`.replace(/(?<![.?)])$/, ".");
    })
    .join(" ");
}

/** @param {string} path such as "when.above" or "projects[0]" @param {ParentNode} form */
function labelOf(path, form) {
  const name = path.replace(/\[\d+\]$/, "").replace(/^(when|scope)\./, "");
  const control = [...form.querySelectorAll("[name]")].find((one) => one.getAttribute("name") === name);
  return control?.closest("label")?.querySelector("span")?.textContent ?? path;
}

/** @param {string} text */
const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase());
