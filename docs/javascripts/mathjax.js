// Typeset only the elements that the Markdown extension has marked, so that a dollar sign in code stays text.
window.MathJax = { options: { ignoreHtmlClass: ".*|", processHtmlClass: "arithmatex" } };
