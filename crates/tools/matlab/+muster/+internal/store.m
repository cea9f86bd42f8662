function store(file, fields) %#ok<INUSD>
%STORE Save a struct's fields, in a form that holds function handles and large arrays.
if exist('OCTAVE_VERSION', 'builtin')
    save('-binary', file, '-struct', 'fields');
else
    save(file, '-struct', 'fields', '-v7.3');
end
end
