function word = quote(text)
%QUOTE Make text one word of the shell's.
mark = char(39);
word = [mark strrep(text, mark, [mark '\' mark mark]) mark];
end
