// A model's Markdown as elements. The text is untrusted, so HTML in it stays text, a picture
// becomes a link, and all that marked and highlight.js produce passes through DOMPurify.
import {copyButton, element} from './dom.js';

const TAGS = 'a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table ' +
    'tbody td th thead tr ul';
const ALLOWED = {
  ALLOWED_TAGS: TAGS.split(' '),
  ALLOWED_ATTR: ['align', 'class', 'href', 'start', 'title'],
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};
const LINK = /^(https?:\/\/|mailto:)/i;

/** For names that models use and highlight.js lacks. */
const GRAMMARS = new Map(Object.entries({cuda: 'cpp', make: 'makefile', tsx: 'typescript'}));

// Beyond these numbers of characters, text is shown as it is.
const LONGEST_MARKDOWN = 200000;
const LONGEST_PARAGRAPH = 30000;
const LONGEST_COLOURED = 20000;
const LONGEST_FORMULA = 4000;

// A model that loops can write thousands of unpaired marks, on which marked takes quadratic time.
const MOST_LEXING_MS = 1000;
let deadline;

// Macros can expand without end.
const DEFINES_MACRO = /\\([gex]?def|(future)?let|(new|renew|provide)command)(?![a-zA-Z])/;

// marked turns leading tabs into spaces, which would break a Makefile. In fenced code they pass
// through it as a noncharacter.
const FENCED = /^ *(`{3,}|~{3,})[^`\n]*\n[^]*?(^ *\1|(?![^]))/gm;
const TAB = '\uFDD0';

const escaped = (text) => text.replace(/[&<>"]/g, (c) => `&#${c.charCodeAt(0)};`);

/** An extension of marked for formulas. Their source is the group of `pattern` that matched. */
function formulas(name, level, opening, pattern, className) {
  return {
    name,
    level,
    start: (source) => source.match(opening)?.index,
    tokenizer(source) {  // marked tries this before each of its own tokens
      if (performance.now() > deadline) throw new RangeError('too slow');
      const match = pattern.exec(source);
      if (match) return {type: name, raw: match[0], tex: match.slice(1).find(Boolean)};
    },
    renderer: ({tex}) => `<span class="${className}">${escaped(tex)}</span>`,
  };
}

const DISPLAYED = String.raw`(?:\$\$((?:[^$]|\$(?!\$))+)\$\$|\\\[((?:(?!\\\])[^])+)\\\])`;
// Prices and shell variables are not formulas: the dollars hug a formula, or both stand off by one
// space, and no digit, capital or bracket follows.
const INLINE = /^(?:\\\((.+?)\\\)|\$([^\s$`](?:[^\n$`]*[^\s$`\\])?| [^\n$`]+ )\$(?![\dA-Z_({]))/;

hljs.configure({hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true});
marked.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  extensions: [
    formulas(
        'block', 'block', /\n {0,3}(\$\$|\\\[)/, new RegExp(`^ {0,3}${DISPLAYED} *(?:\n|$)`),
        'formula displayed'),
    formulas('displayed', 'inline', /\$\$|\\\[/, new RegExp(`^${DISPLAYED}`), 'formula displayed'),
    formulas('inline', 'inline', /\$|\\\(/, INLINE, 'formula'),
  ],
  tokenizer: {
    html() {},
    tag(source) {
      const match = /^<br ?\/?>/.exec(source);  // the only way to break a line in a table
      if (match) return {type: 'br', raw: match[0]};
    },
  },
  renderer: {
    checkbox: (checked) => checked ? '☑ ' : '☐ ',
    image(href, title, text) {
      return this.link(href, title, text || 'image');
    },
    code(code, info) {
      const language = info?.match(/^\S*/)[0] ?? '';
      const grammar = GRAMMARS.get(language) ?? language;
      const known = hljs.getLanguage(grammar) && code.length <= LONGEST_COLOURED;
      const text = code.replaceAll(TAB, '\t');
      const html = known ? hljs.highlight(grammar, text, true).value : escaped(text);
      return `<pre title="${escaped(language)}"><code>${html}</code></pre>`;
    },
  },
});

function typeset(span) {
  const tex = span.textContent;
  if (tex.length > LONGEST_FORMULA || DEFINES_MACRO.test(tex)) return;
  try {
    katex.render(tex, span, {displayMode: span.matches('.displayed'), strict: false, maxSize: 20});
  } catch {
    span.textContent = tex;
  }
}

/** Puts a node into a box, in the node's place. */
function wrap(node, box) {
  node.replaceWith(box);
  box.append(node);
}

function renderBlock(token) {
  const html = marked.parser([token]).replaceAll(TAB, '\t');
  const block = element('div', {}, DOMPurify.sanitize(html, ALLOWED));
  for (const link of block.querySelectorAll('a')) {
    if (LINK.test(link.getAttribute('href'))) {
      Object.assign(link, {target: '_blank', rel: 'noopener noreferrer'});
    } else {
      link.replaceWith(...link.childNodes);
    }
  }
  for (const pre of block.querySelectorAll('pre')) {
    const copy = copyButton('Copy code', pre.textContent);
    wrap(pre, element('figure', {}, element('figcaption', {}, pre.title || 'text', copy)));
    pre.removeAttribute('title');
  }
  for (const table of block.querySelectorAll('table')) {
    wrap(table, element('div', {className: 'table'}));
  }
  block.querySelectorAll('.formula').forEach(typeset);
  return block;
}

/** Throws for a text that is too long, too deeply nested or too slow to read. */
function lex(text) {
  const tooLong = (paragraph) => paragraph.length > LONGEST_PARAGRAPH;
  if (text.length > LONGEST_MARKDOWN || text.replace(FENCED, '').split('\n\n').some(tooLong)) {
    throw new RangeError('too long');
  }
  deadline = performance.now() + MOST_LEXING_MS;
  return marked.lexer(text.replace(FENCED, (code) => code.replaceAll('\t', TAB)));
}

/** Shows a text that may grow. Blocks that have not changed stay, and so does a selection there. */
export class MarkdownView {
  element = element('div', {className: 'markdown'});
  #text = '';
  #sources = [];  // of the element's children
  #plain = false;

  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    try {
      if (!this.#plain) return this.#showBlocks(lex(text));
    } catch {
      this.#plain = true;
    }
    this.element.replaceChildren(element('p', {className: 'plain'}, text));
  }

  #showBlocks(tokens) {
    const blocks = tokens.filter((token) => token.type !== 'space');
    const definitions = Object.keys(tokens.links).length && JSON.stringify(tokens.links);
    const sources = blocks.map(({raw}) => raw.includes('[') ? raw + definitions : raw);

    let kept = 0;
    while (kept < sources.length && sources[kept] === this.#sources[kept]) ++kept;
    for (const stale of [...this.element.children].slice(kept)) stale.remove();
    for (const block of blocks.slice(kept)) this.element.append(renderBlock(block));
    this.#sources = sources;
  }
}
